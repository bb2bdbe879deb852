#include "passes/placement/Choices.h"

#include "ir/graph/Ops.h"

namespace allot {
namespace {

/// Bounds the choices of a node, and so the search's tables. A cut of the batch is always kept.
constexpr size_t maxCutsPerFactor = 4;

void addCut(llvm::SmallVectorImpl<Cut> &cuts, const Cut &cut) {
  bool hasRoom = cuts.size() < (cut.parts.isStatic() ? maxCutsPerFactor : 2 * maxCutsPerFactor);
  if (hasRoom && cut.parts != 1 && cut.parts != 0 && !llvm::is_contained(cuts, cut))
    cuts.push_back(cut);
}

Cut onAxis(const Cut &cut, const FactorSite &site) { return {cut.parts, cut.unit * site.unit}; }

/// A cut of an axis as a cut of the factor, if it lies within that.
std::optional<Cut> onFactor(const Cut &cut, const Factor &factor, const FactorSite &site) {
  if (site.unit.divides(cut.unit) && (cut.parts * (cut.unit / site.unit)).divides(factor.size))
    return Cut{cut.parts, cut.unit / site.unit};
  return std::nullopt;
}

void adoptCuts(llvm::SmallVectorImpl<Cut> &ofFactor, const Factor &factor, const FactorSite &site,
               llvm::ArrayRef<Cut> ofAxis) {
  for (const Cut &cut : ofAxis)
    if (std::optional<Cut> adopted = onFactor(cut, factor, site))
      addCut(ofFactor, *adopted);
}

} // namespace

/// What one axis of a group shares out: a cut of a factor, or nothing.
struct SplitLoop {
  const Factor *factor = nullptr;
  Cut cut;
  bool isFixedBatch = false;

  bool isBatch() const { return factor && (isFixedBatch || !cut.parts.isStatic()); }
  bool isModel() const { return factor && !isBatch(); }
  bool keepsMostBusy(int shareCount) const { return !isModel() || 2 * cut.parts.scale > shareCount; }
  bool exchanges() const { return factor && factor->exchanges > 0; }

  Sharing at(const std::optional<FactorSite> &site) const {
    return site ? Sharing::split(site->axis, onAxis(cut, *site)) : Sharing();
  }
  Sharing ofOperand(size_t operand) const { return factor ? at(factor->operands[operand]) : Sharing(); }
  Sharing ofResult(size_t index = 0) const {
    if (!factor)
      return {};
    const std::optional<FactorSite> &site = index == 0 ? factor->result : factor->laterResults[index - 1];
    return site || exchanges() ? at(site) : Sharing::partial();
  }
  Sharing ofWork(int axis) const { return factor ? Sharing::split(axis, {cut.parts, 1}) : Sharing(); }
};

namespace {

/// Whether the two lie in different dimensions of every tensor.
bool areApart(const SplitLoop &a, const SplitLoop &b) {
  auto differ = [](const std::optional<FactorSite> &x, const std::optional<FactorSite> &y) {
    return !x || !y || x->axis != y->axis;
  };
  return !a.factor || !b.factor ||
         (differ(a.factor->result, b.factor->result) &&
          llvm::equal(a.factor->operands, b.factor->operands, differ));
}

/// `across` and `within` are one object where the whole group shares out one loop.
Choice makeChoice(const Node &node, LayoutTable &layouts, int group, const SplitLoop &across,
                  const SplitLoop &within) {
  Sharing workAcross = across.ofWork(0), workWithin = within.ofWork(&across == &within ? 0 : 1);
  Choice choice{.result = layouts.idOf(group, across.ofResult(), within.ofResult()),
                .work = layouts.idOf(group, workAcross, workWithin),
                .splitsBatch = across.isBatch() || within.isBatch(),
                .splitsModel = across.isModel() || within.isModel()};
  for (size_t index = 1; node.op->laterTypes && index <= node.op->laterTypes(node).size(); ++index)
    choice.laterResults.push_back(layouts.idOf(group, across.ofResult(index), within.ofResult(index)));
  for (size_t operand = 0; operand < node.inputs.size(); ++operand)
    choice.operands.push_back(layouts.idOf(group, across.ofOperand(operand), within.ofOperand(operand)));
  if (across.exchanges() || within.exchanges()) {
    const Factor &reduced = *(across.exchanges() ? across : within).factor;
    auto withReduced = [&](const Sharing &sharing) {
      return layouts.idOf(group, across.exchanges() ? sharing : workAcross,
                          within.exchanges() ? sharing : workWithin);
    };
    choice.exchanges = reduced.exchanges;
    choice.exchangedBytes = reduced.exchangedBytes;
    choice.exchangeFrom = withReduced(Sharing::partial());
    choice.exchangeTo = withReduced({});
  }
  return choice;
}

/// Of the loops that may shard a home beside `within`, the one whose pieces a library's all-gather can most
/// likely join: equal ones, that each lie in one run of memory.
const SplitLoop *bestShardOf(llvm::ArrayRef<SplitLoop> loops, const SplitLoop &within, int shareCount) {
  const SplitLoop *best = nullptr;
  auto rank = [&](const SplitLoop *loop) {
    return std::tuple(loop->cut.parts.scale < shareCount, loop->cut.parts.scale % shareCount != 0,
                      loop->factor->result->axis, -loop->cut.parts.scale);
  };
  for (const SplitLoop &loop : loops)
    if (loop.isModel() && areApart(loop, within) && (!best || rank(&loop) < rank(best)))
      best = &loop;
  return best;
}

/// Whether each device may hand on its own term of a sum through `node`. A linear layer sums over [B·S,H] and
/// then reshapes to [B,S,H], and only there can the sum be scattered along the sequence.
bool passesTermsOn(const Node &node) {
  return node.is(ops::reshape) && node.inputs[0]->is(ops::matmul) &&
         node.inputs[0]->origin->module == node.origin->module;
}

bool isData(Value input) { return !isControlInput(input->symbol()) && input->type.rank() > 0; }

} // namespace

int64_t fixedRowsOf(const Graph &graph) {
  std::vector<Value> inputs = graph.inputs();
  auto first = llvm::find_if(inputs, isData);
  if (first == inputs.end() || !(*first)->type.dim(0).size.isStatic() ||
      llvm::any_of(inputs, [](Value input) { return input->type.elementCount().batchPower > 0; }))
    return 0;
  return (*first)->type.dim(0).size.scale;
}

ChoiceFinder::ChoiceFinder(const Graph &graph, LayoutTable &layouts)
    : layouts(layouts), nodes(graph.nodes.size()) {
  for (const auto &node : graph.nodes)
    spreadForward(*node);
  for (const auto &node : llvm::reverse(graph.nodes))
    spreadBackward(*node);
  if (int64_t rows = fixedRowsOf(graph); rows > 1)
    followFixedRows(graph, rows);
}

/// Forward from the inputs, and then backward to what is broadcast over the rows, such as a bias.
void ChoiceFinder::followFixedRows(const Graph &graph, int64_t rows) {
  auto adopt = [](NodeCuts &own, int factor, const std::optional<FactorSite> &site, const NodeCuts &value) {
    if (!own.rowsInFactor && site && value.rowsInResult && value.rowsInResult->first == site->axis)
      if (std::optional<Cut> cut = onFactor(value.rowsInResult->second, own.rule[factor], *site))
        own.rowsInFactor = {factor, *cut};
  };
  for (const auto &node : graph.nodes) {
    NodeCuts &own = nodes[node->id];
    if (node->is(ops::input) && isData(node.get()) && node->type.dim(0).size == rows)
      own.rowsInResult = {0, Cut{rows, 1}};
    if (node->op->kind == OpKind::Result)
      own.rowsInResult = nodes[node->inputs[0]->id].rowsInResult;
    for (int factor = 0; factor < std::ssize(own.rule); ++factor)
      for (auto [input, site] : llvm::zip(node->inputs, own.rule[factor].operands))
        adopt(own, factor, site, nodes[input->id]);
    if (own.rowsInFactor)
      if (const std::optional<FactorSite> &site = own.rule[own.rowsInFactor->first].result)
        own.rowsInResult = {site->axis, onAxis(own.rowsInFactor->second, *site)};
  }
  for (const auto &node : llvm::reverse(graph.nodes)) {
    NodeCuts &own = nodes[node->id];
    for (int factor = 0; !node->inputs.empty() && factor < std::ssize(own.rule); ++factor)
      adopt(own, factor, own.rule[factor].result, own);
    if (own.rowsInFactor)
      for (auto [input, site] : llvm::zip(node->inputs, own.rule[own.rowsInFactor->first].operands))
        if (site && !nodes[input->id].rowsInResult)
          nodes[input->id].rowsInResult = {site->axis, onAxis(own.rowsInFactor->second, *site)};
  }
}

void ChoiceFinder::spreadForward(const Node &node) {
  NodeCuts &own = nodes[node.id];
  own.rule = node.op->factors(node);
  own.ofFactor.resize(own.rule.size());
  own.ofAxis.resize(node.type.rank());
  // A variable is cut only as its users want it, and a source is made in any layout.
  if (node.inputs.empty())
    return;
  for (auto [factor, cuts] : llvm::zip(own.rule, own.ofFactor)) {
    if (factor.size.isStatic())
      addCut(cuts, {factor.size, 1});
    for (auto [input, site] : llvm::zip(node.inputs, factor.operands))
      if (site)
        adoptCuts(cuts, factor, *site, nodes[input->id].ofAxis[site->axis]);
    if (factor.size.hasBatch() && llvm::all_of(cuts, [](const Cut &cut) { return cut.parts.isStatic(); }))
      addCut(cuts, {Extent::batch(), factor.size / Extent::batch()});
    if (factor.result)
      for (const Cut &cut : cuts)
        addCut(own.ofAxis[factor.result->axis], onAxis(cut, *factor.result));
  }
}

void ChoiceFinder::spreadBackward(const Node &node) {
  NodeCuts &own = nodes[node.id];
  for (auto [factor, cuts] : llvm::zip(own.rule, own.ofFactor)) {
    if (factor.result)
      adoptCuts(cuts, factor, *factor.result, own.ofAxis[factor.result->axis]);
    for (auto [input, site] : llvm::zip(node.inputs, factor.operands))
      for (const Cut &cut : cuts)
        if (site)
          addCut(nodes[input->id].ofAxis[site->axis], onAxis(cut, *site));
  }
}

/// The first splits nothing.
llvm::SmallVector<SplitLoop, 8> ChoiceFinder::loopsOf(const Node &node) const {
  const NodeCuts &own = nodes[node.id];
  llvm::SmallVector<SplitLoop, 8> loops(1);
  if (own.rowsInFactor)
    loops.push_back({&own.rule[own.rowsInFactor->first], own.rowsInFactor->second, /*isFixedBatch=*/true});
  for (auto [index, factor, cuts] : llvm::enumerate(own.rule, own.ofFactor))
    for (const Cut &cut : cuts)
      if (own.rowsInFactor != std::pair(static_cast<int>(index), cut))
        loops.push_back({&factor, cut});
  return loops;
}

std::vector<Choice> ChoiceFinder::choicesOnMesh(const Node &node, const DeviceGroup &group, int data,
                                                int tensor, bool shards) const {
  llvm::SmallVector<SplitLoop, 8> loops = loopsOf(node);
  const SplitLoop *none = loops.begin(), *batch = llvm::find_if(loops, std::mem_fn(&SplitLoop::isBatch));
  auto fills = [&](const SplitLoop &loop) { return loop.isModel() && loop.keepsMostBusy(tensor); };
  bool someLoopFills = llvm::any_of(loops, fills);
  int id = layouts.idOf(group);
  std::vector<Choice> choices;
  for (const SplitLoop &within : loops) {
    if (within.factor && (tensor == 1 || !within.isModel() || (someLoopFills && !fills(within))))
      continue;
    const SplitLoop *across = shards ? bestShardOf(loops, within, data) : batch;
    if (data == 1 || !across || across == loops.end())
      across = none;
    if (!group.isGrid())
      choices.push_back(tensor == 1 ? makeChoice(node, layouts, id, *across, *across)
                                    : makeChoice(node, layouts, id, within, within));
    else if (areApart(*across, within))
      choices.push_back(makeChoice(node, layouts, id, *across, within));
  }
  if (tensor > 1 && passesTermsOn(node)) {
    Choice terms = choices.front();
    for (LayoutId *side : {&terms.result, terms.operands.data()})
      *side =
          layouts.idOf(id, group.isGrid() ? layouts[*side].across : Sharing::partial(), Sharing::partial());
    choices.push_back(std::move(terms));
  }
  return choices;
}

std::vector<Choice> ChoiceFinder::choicesFor(const Node &node, llvm::ArrayRef<DeviceGroup> groups,
                                             Breadth breadth) const {
  llvm::SmallVector<SplitLoop, 8> loops = loopsOf(node);
  bool hasBatch = llvm::any_of(loops, std::mem_fn(&SplitLoop::isBatch));
  auto fills = [&](const SplitLoop &loop, int shareCount) {
    return breadth == Breadth::Every || loop.keepsMostBusy(shareCount);
  };
  auto canPay = [&](const SplitLoop &across, const SplitLoop &within) {
    if (hasBatch)
      return across.isBatch() && !within.isBatch();
    return within.factor && (!across.factor || node.op->kind == OpKind::Access);
  };

  std::vector<Choice> choices;
  for (const DeviceGroup &group : groups) {
    int id = layouts.idOf(group);
    for (const SplitLoop &loop : loops)
      if (!loop.factor || (group.size() > 1 && fills(loop, group.size())))
        choices.push_back(makeChoice(node, layouts, id, loop, loop));
    if (!group.isGrid())
      continue;
    for (const SplitLoop &across : loops)
      for (const SplitLoop &within : loops)
        if (&across != &within && areApart(across, within) &&
            (breadth == Breadth::Every || canPay(across, within)) &&
            fills(across, group.shareCount(GridAxis::Across)) && fills(within, group.columns))
          choices.push_back(makeChoice(node, layouts, id, across, within));
  }
  return choices;
}

} // namespace allot
