// Replaces each chain of matmul, masks, softmax and matmul by one `attention` node. What cannot be proven to
// be a band, padding or documents stays a mask or a bias of its own.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"
#include "passes/attention/Chain.h"
#include "passes/attention/Masks.h"

#include <cmath>

namespace allot {
namespace {

/// A step of a chain, with the keys that it hides if that is all it does.
struct Term {
  Chain::Step step;
  std::optional<TwoValued> visible;
  /// What the softmax sees of a hidden score, or of what is added to it.
  float fill = 0;

  bool replaces() const { return step.fill.has_value(); }
  bool hidesFully() const { return visible && fill == -INFINITY; }
  /// Whether it would fill a matrix if it were a bias.
  bool needsMatrix() const {
    Aligned tensor = step.operand.underViews();
    return tensor.has(Aligned::Axis::Row) && tensor.has(Aligned::Axis::Column);
  }
};

Term maskingTerm(const Chain::Step &step, const PositionAnalysis &positions) {
  std::optional<TwoValued> form = twoValuedForm(step.operand, positions);
  std::optional<TwoValued> visible = form ? form->around(step.keeps) : std::nullopt;
  if (!visible)
    visible = {.conditions = {{step.operand, 0, !step.keeps}}};
  return {step, visible, static_cast<float>(step.fill.value_or(0) * step.laterScale)};
}

/// A sum of a bias and a mask becomes two terms.
void addAddends(std::vector<Term> &terms, const Chain::Step &step, const PositionAnalysis &positions,
                int depth = 0) {
  constexpr int deepestSum = 2;
  std::optional<TwoValued> form = twoValuedForm(step.operand, positions);
  std::optional<TwoValued> visible = form ? form->around(0) : std::nullopt;
  if (visible && visible->conditions.empty())
    return;
  Term term{step};
  Aligned sum = step.operand.underViews();
  if (visible && visible->outside.real < 0) {
    terms.push_back({step, visible, static_cast<float>(visible->outside.real * step.laterScale)});
  } else if (sum.value->is(ops::elementwise(ScalarOp::Add)) && term.needsMatrix() && depth < deepestSum) {
    std::vector<Term> parts;
    for (Value addend : sum.value->inputs)
      addAddends(parts, {sum.with(addend), step.laterScale}, positions, depth + 1);
    bool hasMask = llvm::any_of(parts, [](const Term &part) { return part.visible.has_value(); });
    llvm::append_range(terms, hasMask ? parts : std::vector{term});
  } else {
    terms.push_back(term);
  }
}

/// The op has one fill, and one bias that comes before it.
struct Masking {
  std::vector<Condition> conditions;
  std::vector<Chain::Step> biases;
  float fill = -INFINITY;
  bool addsFill = false;
};

/// Empty if the steps need two fills, or add to a finite one.
std::optional<Masking> maskingOf(const Chain &chain, const PositionAnalysis &positions) {
  std::vector<Term> terms;
  for (const Chain::Step &step : chain.steps)
    if (step.fill)
      terms.push_back(maskingTerm(step, positions));
    else
      addAddends(terms, step, positions);

  auto leader = llvm::find_if(terms, std::mem_fn(&Term::replaces));
  if (leader == terms.end())
    leader = llvm::find_if(terms, std::mem_fn(&Term::hidesFully));
  if (leader == terms.end())
    leader = llvm::find_if(terms, [](const Term &term) { return term.visible && term.needsMatrix(); });
  Masking masking;
  if (leader != terms.end())
    masking = {.fill = leader->fill, .addsFill = !leader->replaces() && !leader->hidesFully()};
  bool isInfinite = masking.fill == -INFINITY;
  for (auto term = terms.begin(); term != terms.end(); ++term) {
    if (term->replaces() ? term->fill != masking.fill : !isInfinite && !masking.addsFill && term > leader)
      return std::nullopt;
    if (term == leader || term->replaces() || (isInfinite && term->hidesFully()))
      llvm::append_range(masking.conditions, term->visible->conditions);
    else
      masking.biases.push_back(term->step);
  }
  return masking.fill < 0 ? std::optional(masking) : std::nullopt;
}

/// How many neighbouring heads share both their keys and their values.
Extent headsPerGroup(const Chain &chain) {
  Extent heads = chain.scores.heads, shared = heads;
  for (const Aligned &operand : {chain.key, chain.value})
    if (Extent repeats = operand.repeats(heads); !shared.divides(repeats))
      shared = repeats.divides(shared) ? repeats : 1;
  return heads.isStatic() ? shared : 1;
}

Value buildAttention(Builder &b, const Chain &chain, const Masking &masking, llvm::ArrayRef<Value> copies,
                     const TensorType &resultType) {
  const StackShape &scores = chain.scores;
  const Ints swapHeadsAndRows{0, 2, 1, 3};
  auto operand = [&](const Aligned &aligned, Extent rows, Extent width, Extent repeats) {
    return b.transpose(
        spreadOut(b, aligned, copies[aligned.value->id], {scores.batch, scores.heads, rows, width}, repeats),
        swapHeadsAndRows);
  };
  b.deriveFrom(*chain.softmax);
  ops::Attention attention{.query = operand(chain.query, scores.rows, chain.keyWidth, 1),
                           .key = operand(chain.key, scores.columns, chain.keyWidth, headsPerGroup(chain)),
                           .value =
                               operand(chain.value, scores.columns, chain.valueWidth, headsPerGroup(chain)),
                           .scale = chain.scale,
                           .fill = masking.fill,
                           .addsFill = masking.addsFill,
                           .zeroesEmptyRows = chain.zeroesEmptyRows};
  MaskBuilder masks(b, copies, scores);
  masks.restrict(attention, masking.conditions);
  for (const Chain::Step &step : masking.biases) {
    Value bias = b.scale(masks.compact(step.operand), step.laterScale);
    attention.bias = attention.bias ? b.add(attention.bias, bias) : bias;
  }
  if (Value dropout = chain.dropout; dropout && dropout->attributes.real("ratio") > 0) {
    attention.dropout = dropout->attributes.real("ratio");
    attention.draws = b.create(ops::random, {copies[dropout->inputs[1]->id], copies[dropout->inputs[2]->id]},
                               Attributes().setInteger("stream", dropout->attributes.integer("stream")),
                               TensorType{ElementType::F32, {scores.batch, scores.heads, scores.rows, 1}});
  }
  Value result = b.transpose(attention.build(b), swapHeadsAndRows);
  return b.reshape(chain.isTransposed ? b.swapLastTwo(result) : result, resultType.shape);
}

} // namespace

llvm::Error findAttention(Module &module, const CompileOptions &options) {
  for (Graph &graph : module.graphs) {
    removeDeadNodes(graph);
    PositionAnalysis positions(graph);
    ChainFinder finder(graph, positions, /*skipsRounding=*/options.precision == plan::Precision::Bf16);
    std::vector<Value> copies;
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
      std::optional<Chain> chain = finder.chainEndingIn(node);
      std::optional<Masking> masking = chain ? maskingOf(*chain, positions) : std::nullopt;
      Value copy =
          masking ? buildAttention(b, *chain, *masking, copies, node.type) : copyNode(b, node, inputs);
      copies.push_back(copy);
      return copy;
    }));
    removeDeadNodes(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
