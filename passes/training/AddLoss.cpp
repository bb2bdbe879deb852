#include "ir/graph/Losses.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/training/Objectives.h"

#include <llvm/ADT/StringExtras.h>

namespace allot {
namespace {

/// The node that `value` only rearranges.
Value behindViews(Value value) {
  while (value->is(ops::reshape) || value->is(ops::transpose) || value->is(ops::copy))
    value = value->inputs[0];
  return value;
}

/// Rearranges `replacement` as `value` rearranges the node behind its views.
Value withViewsOf(Builder &b, Value value, Value replacement) {
  if (behindViews(value) == value)
    return replacement;
  return copyNode(b, *value, withViewsOf(b, value->inputs[0], replacement));
}

/// A model that ends in a softmax over the classes has applied the loss's own, which must not be repeated.
Value classLogitsOf(Builder &b, Value scores, int64_t classAxis) {
  Value last = behindViews(scores);
  if (!last->is(ops::softmax))
    return scores;
  int64_t axis = last->attributes.integer("axis");
  bool isOverClasses =
      last == scores ? axis == classAxis : last->type.dim(axis) == scores->type.dim(classAxis);
  return isOverClasses ? withViewsOf(b, scores, last->inputs[0]) : scores;
}

/// The same for a model that ends in a sigmoid.
Value binaryLogitsOf(Builder &b, Value scores) {
  Value last = behindViews(scores);
  return last->is(ops::elementwise(ScalarOp::Sigmoid)) ? withViewsOf(b, scores, last->inputs[0]) : scores;
}

int64_t classAxisOf(const LossOptions &options) { return options.kind == LossOptions::NextToken ? 2 : 1; }

/// One weight for each class, or null.
Value classWeightsOf(Builder &b, const TensorType &scores, const LossOptions &options) {
  llvm::ArrayRef<double> weights = options.classWeights;
  if (weights.empty())
    return nullptr;
  const Dim &classes = scores.dim(classAxisOf(options));
  if (classes.size != std::ssize(weights))
    return b.fail("--class-weights has " + llvm::Twine(weights.size()) +
                      " weights, and the first output is " + scores.str(),
                  "give one weight for each class on axis " + llvm::Twine(classAxisOf(options)));
  return b.constant({ElementType::F32, {classes}},
                    Blob::copyOf(std::vector<float>(weights.begin(), weights.end())));
}

/// Each row's tokens from its second on, and then an ignored label. Shifting the labels leaves the logits,
/// which are larger by the size of the vocabulary, where they are.
Value nextTokensOf(Builder &b, Value tokens) {
  const Shape &shape = tokens->type.shape;
  Value next = b.apply(ScalarOp::Add, b.iota(shape, 1), 1);
  Value hasNext = b.less(next, b.size(shape[1].size, ElementType::I64));
  return b.select(hasNext, b.gather(tokens, next, 1), b.splatLike(tokens, ignoredLabel));
}

/// Adds the loss's input, and gives the class of each position of `scores`.
Value labelsFor(Builder &b, const TensorType &scores, const LossOptions &options) {
  bool isNextToken = options.kind == LossOptions::NextToken;
  if (isNextToken && (scores.rank() != 3 || !scores.dim(2).size.isStatic()))
    return b.fail("next-token needs logits of [rows, length, vocabulary], but the first output is " +
                      scores.str(),
                  "make the model return its logits first, or use another --loss");
  if (isNextToken && scores.dim(1).isOne())
    return b.fail("a sequence of one token has no next token", "give each row at least 2 tokens");
  if (scores.rank() < 2)
    return b.fail("cross-entropy needs classes on axis 1, but the first output is " + scores.str(),
                  "give the model one output for each class, or use another --loss");
  TensorType type = scores.withElement(ElementType::I64);
  type.shape.erase(type.shape.begin() + classAxisOf(options));
  Value target = b.input(options.targetInput(), type);
  if (!isNextToken)
    return target;
  // A check of the input itself is one that the host can make before any weight changes.
  checkLabels(b, target, scores.dim(2).size.scale, ignoredLabel);
  return nextTokensOf(b, target);
}

struct NamedLoss {
  Value loss = nullptr;
  /// For a cross-entropy.
  Value labels = nullptr;
};

NamedLoss crossEntropy(Builder &b, Value scores, const LossOptions &options) {
  Value labels = labelsFor(b, scores->type, options);
  if (b.failed())
    return {labels};
  int64_t axis = classAxisOf(options);
  Value logProbabilities = b.softmax(classLogitsOf(b, scores, axis), axis, /*logarithm=*/true);
  return {negativeLogLikelihood(b, logProbabilities, labels,
                                {.classWeights = classWeightsOf(b, scores->type, options),
                                 .ignoredLabel = ignoredLabel,
                                 .labelSmoothing = options.labelSmoothing,
                                 .isEmptyMeanZero = llvm::is_contained(options.classWeights, 0.0),
                                 .classAxis = axis}),
          labels};
}

Value elementLosses(Builder &b, const LossOptions &options, Value result) {
  LossOptions::Kind kind = options.kind;
  Value target = b.input(options.targetInput(), result->type);
  if (kind == LossOptions::Bce)
    return binaryCrossEntropy(b, result, target);
  if (kind == LossOptions::BceLogits)
    return binaryCrossEntropyWithLogits(b, binaryLogitsOf(b, result), target);
  Value difference = b.sub(result, target);
  return kind == LossOptions::L1 ? b.apply(ScalarOp::Abs, difference) : b.mul(difference, difference);
}

NamedLoss namedLoss(Builder &b, const Graph &graph, const LossOptions &options) {
  Value result = graph.outputs[0].value;
  if (result->type.element != ElementType::F32)
    return {b.fail("the first output is " + result->type.str() + ", and a loss needs float32",
                   "make the model return its scores first")};
  if (llvm::any_of(graph.inputs(), [&](Value input) { return input->symbol() == options.targetInput(); }))
    return {b.fail("the model has an input named '" + options.targetInput() +
                       "', which is the name of the loss's own input",
                   "rename the input, or use --loss output:NAME if the model computes its loss")};
  if (options.isCrossEntropy())
    return crossEntropy(b, result, options);
  return {b.mean(elementLosses(b, options, result), axesOf(result->type.rank()))};
}

Value outputLoss(Builder &b, const Graph &graph, llvm::StringRef name) {
  auto output =
      llvm::find_if(graph.outputs, [&](const GraphOutput &candidate) { return candidate.name == name; });
  if (output == graph.outputs.end())
    return b.fail("there is no output '" + name + "'",
                  "name one of: " + llvm::join(llvm::map_range(graph.outputs,
                                                               [](const GraphOutput &known) {
                                                                 return llvm::StringRef(known.name);
                                                               }),
                                               ", "));
  const TensorType &type = output->value->type;
  if (type.elementCount() != 1 || !isFloat(type.element))
    return b.fail("the output '" + name + "' is " + type.str() + ", and a loss is one float",
                  "end the model with a mean or a sum");
  return b.cast(b.reshape(output->value, {}), ElementType::F32);
}

Origin lossOriginOf(const Graph &graph) {
  return {.file = graph.outputs[0].value->origin->file, .place = "the loss", .module = lossModule.str()};
}

llvm::Error makeLossFirst(Graph &graph, const Objective &objective) {
  Builder b(graph);
  b.setOrigin(lossOriginOf(graph));
  bool isOutput = objective.loss.kind == LossOptions::Output;
  Value loss =
      isOutput ? outputLoss(b, graph, objective.loss.output) : namedLoss(b, graph, objective.loss).loss;
  std::erase_if(graph.outputs, [&](const GraphOutput &output) {
    return !objective.keepsOutputs || (isOutput && output.name == objective.loss.output);
  });
  for (const GraphOutput &output : graph.outputs)
    if (output.name == lossOutput || output.name == gradientNormOutput ||
        output.name.starts_with(gradientPrefix))
      b.fail("the output '" + output.name + "' has a name that training needs", "rename the output");
  graph.outputs.insert(graph.outputs.begin(), {lossOutput.str(), loss});
  return b.takeError();
}

/// Makes a copy of an inference graph return the loss, and for cross-entropy how many labels it predicts.
llvm::Error makeEvaluation(Graph &graph, const LossOptions &options) {
  Builder b(graph);
  b.setOrigin(lossOriginOf(graph));
  Value scores = graph.outputs[0].value;
  auto [loss, labels] = namedLoss(b, graph, options);
  graph.outputs = {{lossOutput.str(), loss}};
  if (labels && !b.failed()) {
    Value predicted = b.cast(b.reduce(ReduceKind::ArgMax, scores, classAxisOf(options)), ElementType::I64);
    Value isCorrect = b.equal(predicted, labels);
    Value count = b.sum(b.cast(isCorrect, ElementType::I64), axesOf(scores->type.rank() - 1));
    graph.outputs.push_back({correctOutput.str(), count});
  }
  ALLOT_TRY(b.takeError());
  removeDeadNodes(graph);
  return llvm::Error::success();
}

/// An `evaluate` graph for each `infer` whose first output is the one that the `train` of its variant scores.
/// A model that computes its own loss needs none, since `infer` returns that.
llvm::Expected<std::vector<Graph>> evaluationsOf(const Module &module, const CompileOptions &options) {
  std::vector<Graph> evaluations;
  for (Graph &graph : module.clone().graphs) {
    if (withoutVariant(graph.name) != inferProgram || graph.outputs.empty())
      continue;
    std::string variant = graph.name.substr(inferProgram.size());
    const Graph *train = module.findGraph(trainProgram.str() + variant);
    graph.name = evaluateProgram.str() + variant;
    if (!train || train->outputs[0].value->type != graph.outputs[0].value->type ||
        module.findGraph(graph.name))
      continue;
    ALLOT_ASSIGN(Objective objective, objectiveOf(module, *train, options));
    if (objective.loss.kind == LossOptions::Output)
      continue;
    ALLOT_TRY(makeEvaluation(graph, objective.loss));
    evaluations.push_back(std::move(graph));
  }
  return evaluations;
}

/// Parameters that only other objectives train get no gradient from this one.
llvm::Error stopForeignGradients(const Module &module, Graph &graph, const Objective &objective) {
  llvm::StringMap<const ParameterGroup *> groups = groupsByParameter(objective);
  return rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    if (!node.is(ops::read) || !module.findVariable(node.symbol())->isTrainable() ||
        groups.contains(node.symbol()))
      return nullptr;
    return b.stopGradient(copyNode(b, node, inputs));
  });
}

} // namespace

llvm::Error addLoss(Module &module, const CompileOptions &options) {
  if (!options.trains())
    return userError("add-loss", "no loss is named", "add --loss");
  ALLOT_ASSIGN(std::vector<Graph *> graphs, findTrainGraphs(module));
  ALLOT_ASSIGN(std::vector<Graph> evaluations, evaluationsOf(module, options));
  for (Graph *graph : graphs) {
    ALLOT_ASSIGN(Objective objective, objectiveOf(module, *graph, options));
    ALLOT_TRY(makeLossFirst(*graph, objective));
    if (options.objectives.size() > 1)
      ALLOT_TRY(stopForeignGradients(module, *graph, objective));
    removeDeadNodes(*graph);
  }
  llvm::move(evaluations, std::back_inserter(module.graphs));
  return llvm::Error::success();
}

} // namespace allot
