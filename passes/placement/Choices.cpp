#include "passes/placement/Choices.h"

namespace allot {
namespace {

/// Bounds the choices of a node, and so the search's tables. A cut of the batch is always kept.
constexpr size_t maxCutsPerFactor = 3;

void addCut(llvm::SmallVectorImpl<Cut> &cuts, const Cut &cut) {
  bool hasRoom = cuts.size() < (cut.parts.isStatic() ? maxCutsPerFactor : 2 * maxCutsPerFactor);
  if (hasRoom && cut.parts != 1 && cut.parts != 0 && !llvm::is_contained(cuts, cut))
    cuts.push_back(cut);
}

Cut onAxis(const Cut &cut, const FactorSite &site) { return {cut.parts, cut.unit * site.unit}; }

/// Adds the cuts of an axis that lie within the factor.
void adoptCuts(llvm::SmallVectorImpl<Cut> &ofFactor, const Factor &factor, const FactorSite &site,
               llvm::ArrayRef<Cut> ofAxis) {
  for (const Cut &cut : ofAxis)
    if (site.unit.divides(cut.unit) && (cut.parts * (cut.unit / site.unit)).divides(factor.size))
      addCut(ofFactor, {cut.parts, cut.unit / site.unit});
}

} // namespace

ChoiceFinder::ChoiceFinder(const Graph &graph) : nodes(graph.nodes.size()) {
  for (const auto &node : graph.nodes)
    spreadForward(*node);
  for (const auto &node : llvm::reverse(graph.nodes))
    spreadBackward(*node);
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
    if (!factor.size.isStatic() && llvm::all_of(cuts, [](const Cut &cut) { return cut.parts.isStatic(); }))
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

std::vector<Choice> ChoiceFinder::choicesFor(const Node &node, llvm::ArrayRef<DeviceGroup> groups) const {
  const NodeCuts &own = nodes[node.id];
  std::vector<Choice> choices;
  for (const DeviceGroup &group : groups) {
    Layout whole = Layout::replicated(group);
    choices.push_back({.result = whole, .operands = llvm::SmallVector<Layout, 2>(node.inputs.size(), whole)});
    if (group.size() == 1)
      continue;
    for (auto [factor, cuts] : llvm::zip(own.rule, own.ofFactor))
      for (const Cut &cut : cuts) {
        auto layoutAt = [&](const std::optional<FactorSite> &site) {
          return site ? Layout::split(group, site->axis, onAxis(cut, *site)) : whole;
        };
        bool isPartial = !factor.result && factor.exchanges == 0;
        Choice &choice = choices.emplace_back(
            Choice{.result = isPartial ? Layout::partial(group) : layoutAt(factor.result),
                   .parts = cut.parts,
                   .exchangedBytes = factor.exchangedBytes,
                   .exchanges = factor.exchanges});
        for (const std::optional<FactorSite> &site : factor.operands)
          choice.operands.push_back(layoutAt(site));
      }
  }
  return choices;
}

} // namespace allot
