#include "passes/placement/Decisions.h"

#include "ir/graph/Ops.h"
#include "passes/placement/Constraints.h"
#include "passes/placement/Prices.h"

#include <llvm/ADT/DenseSet.h>

#include <random>

namespace allot {

Decisions::Decisions(const Module &module, const Graph &graph, const CompileOptions &options,
                     const SearchSpace &space, const PinTable &pins)
    : module(module), graph(graph), options(options), mesh(space.mesh),
      outputs{space.groups.front().devices.front(), options.strategy.kind == Strategy::DataParallel},
      ownDecision(graph.nodes.size(), -1), sharedDecision(ownDecision), uses(graph.nodes.size()) {
  Constraints constraints(module, graph, options, space, layouts);
  std::vector<const Pin *> pinOf = pins.forNodes(graph);
  llvm::StringMap<int> homes;
  for (const auto &node : graph.nodes) {
    if (node->op->kind == OpKind::Source)
      continue;
    if (node->op->kind == OpKind::Result) {
      ownDecision[node->id] = ownDecision[node->inputs[0]->id];
      continue;
    }
    int next = static_cast<int>(decisions.size());
    ownDecision[node->id] =
        node->op->kind == OpKind::Access ? homes.try_emplace(node->symbol(), next).first->second : next;
    if (ownDecision[node->id] == next) {
      Decision &decision =
          decisions.emplace_back(Decision{node.get(), constraints.choicesFor(*node, pinOf[node->id])});
      for (const Choice &choice : decision.choices)
        decision.offers.push_back(choice.result);
    }
    for (auto [operand, input] : llvm::enumerate(node->inputs))
      uses[input->id].push_back({node.get(), operand});
  }
  for (const auto &node : graph.nodes)
    if (ownDecision[node->id] >= 0 && uses[node->id].size() > 1)
      addSharedLayouts(*node);
}

std::vector<LayoutId> Decisions::offersOf(const Node &value) const {
  std::vector<LayoutId> offers;
  for (const Choice &choice : decisions[ownDecision[value.id]].choices)
    offers.push_back(choice.layoutOf(value));
  return offers;
}

std::vector<LayoutId> Decisions::needsOf(const Use &use) const {
  const Decision &decision = decisions[ownDecision[use.user->id]];
  if (use.user->is(ops::assign))
    return decision.offers;
  std::vector<LayoutId> needs;
  needs.reserve(decision.choices.size());
  for (const Choice &choice : decision.choices)
    needs.push_back(choice.operands[use.operand]);
  return needs;
}

/// A value is worth sharing in a layout that its producer gives or that one of its users takes.
void Decisions::addSharedLayouts(const Node &node) {
  Decision shared{&node};
  llvm::SmallDenseSet<LayoutId, 64> seen;
  auto add = [&](llvm::ArrayRef<LayoutId> candidates) {
    for (LayoutId layout : candidates)
      if (seen.insert(layout).second && !layouts[layout].isPartial())
        shared.offers.push_back(layout);
  };
  add(offersOf(node));
  for (const Use &use : uses[node.id])
    add(needsOf(use));
  sharedDecision[node.id] = static_cast<int>(decisions.size());
  decisions.push_back(std::move(shared));
}

class Decisions::Pricer {
public:
  explicit Pricer(Decisions &all) : all(all), prices(all.module, all.graph, all.options, all.layouts) {}

  PlacementProblem run() {
    problem.deviceCount = all.options.cluster.size();
    for (const Decision &decision : all.decisions)
      problem.valueCounts.push_back(static_cast<int>(decision.offers.size()));
    for (auto [id, decision] : llvm::enumerate(all.decisions))
      if (!decision.choices.empty())
        addEach(static_cast<int>(id),
                [&](size_t value) { return priceOf(*decision.node, decision.choices[value]); });
    for (const auto &node : all.graph.nodes)
      if (all.ownDecision[node->id] >= 0)
        addConversions(node.get());
    for (const GraphOutput &output : all.graph.outputs)
      if (int source = all.ownDecision[output.value->id]; source >= 0)
        addEach(source, [&](size_t value) {
          LayoutId held = all.decisions[source].choices[value].layoutOf(*output.value);
          return prices.ofConversion(prices.trafficOf(output.value), held,
                                     all.layouts.idOf(all.outputs.layoutFor(all.layouts[held])));
        });
    for (LayoutId layout = 0; layout < all.layouts.size(); ++layout)
      problem.shares.push_back(prices.sharesByDevice(layout));
    return std::move(problem);
  }

private:
  template <class T> static llvm::StringRef bytesOf(llvm::ArrayRef<T> values) {
    return {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)};
  }

  Price priceOf(const Node &node, const Choice &choice) {
    return node.op->kind == OpKind::Access ? prices.ofHome(node, choice.result) : prices.ofNode(node, choice);
  }

  void addEach(int decision, llvm::function_ref<Price(size_t)> priceAt) {
    std::vector<Price> table(problem.valueCounts[decision]);
    for (auto [value, price] : llvm::enumerate(table))
      price = priceAt(value);
    auto [entry, isNew] = singleTables.try_emplace(bytesOf<Price>(table), problem.tables.size());
    if (isNew)
      problem.tables.push_back(std::move(table));
    problem.terms.push_back({.first = decision, .table = entry->second});
  }

  /// Brings `value` from what the decision `source` offers to what `target` needs.
  void addMoves(Value value, int source, llvm::ArrayRef<LayoutId> offers, int target,
                llvm::ArrayRef<LayoutId> needs) {
    Traffic traffic = prices.trafficOf(value);
    if (source == target)
      return addEach(source,
                     [&](size_t both) { return prices.ofConversion(traffic, offers[both], needs[both]); });
    std::array<int64_t, 5> facts{traffic.sizeBytes, traffic.gradientBytes, traffic.isWeight,
                                 traffic.hasGradient, std::ssize(offers)};
    auto [entry, isNew] = pairTables.try_emplace(
        (bytesOf<int64_t>(facts) + bytesOf(offers) + bytesOf(needs)).str(), problem.tables.size());
    if (isNew) {
      std::vector<Price> &table = problem.tables.emplace_back();
      table.reserve(offers.size() * needs.size());
      for (LayoutId from : offers)
        for (LayoutId to : needs)
          table.push_back(prices.ofConversion(traffic, from, to));
    }
    problem.terms.push_back({source, target, entry->second});
  }

  void addConversions(Value value) {
    int source = all.ownDecision[value->id];
    std::vector<LayoutId> offers = all.offersOf(*value);
    if (int shared = all.sharedDecision[value->id]; shared >= 0) {
      addMoves(value, source, offers, shared, all.decisions[shared].offers);
      source = shared;
      offers = all.decisions[shared].offers;
    }
    for (const Use &use : all.uses[value->id])
      addMoves(value, source, offers, all.ownDecision[use.user->id], all.needsOf(use));
  }

  Decisions &all;
  Prices prices;
  PlacementProblem problem;
  /// Tables by their contents, and by all that their contents depend on.
  llvm::StringMap<int> singleTables, pairTables;
};

PlacementProblem Decisions::price() { return Pricer(*this).run(); }

std::vector<int> Decisions::draw(uint64_t seed) const {
  std::mt19937_64 random(seed);
  std::vector<int> values(decisions.size());
  for (auto [decision, value] : llvm::zip(decisions, values)) {
    auto valuesWhere = [&](llvm::function_ref<bool(size_t)> holds) {
      std::vector<int> found;
      for (size_t candidate = 0; candidate < decision.offers.size(); ++candidate)
        if (holds(candidate))
          found.push_back(static_cast<int>(candidate));
      return found;
    };
    std::vector<int> candidates;
    const Node &node = *decision.node;
    int upstream = node.inputs.empty() || decision.choices.empty() ? -1 : ownDecision[node.inputs[0]->id];
    if (upstream >= 0 && random() % 2 == 0) {
      std::vector<LayoutId> needs = needsOf({&node, 0});
      candidates = valuesWhere(
          [&](size_t candidate) { return needs[candidate] == decisions[upstream].offers[values[upstream]]; });
    }
    // The group goes first, or the many choices on grids would crowd out the rest.
    if (candidates.empty()) {
      auto groupAt = [&](size_t candidate) { return layouts.groupOf(decision.offers[candidate]); };
      candidates = valuesWhere(
          [&](size_t candidate) { return candidate == 0 || groupAt(candidate) != groupAt(candidate - 1); });
      int group = groupAt(candidates[random() % candidates.size()]);
      candidates = valuesWhere([&](size_t candidate) { return groupAt(candidate) == group; });
    }
    value = candidates[random() % candidates.size()];
  }
  return values;
}

Placement Decisions::placementOf(llvm::ArrayRef<int> values) const {
  Placement placement{.layouts = &layouts, .outputs = outputs, .mesh = mesh ? &*mesh : nullptr};
  for (auto [own, shared] : llvm::zip(ownDecision, sharedDecision)) {
    placement.choices.push_back(own < 0 ? nullptr : &decisions[own].choices[values[own]]);
    placement.shared.push_back(shared < 0 ? nullptr : &layouts[decisions[shared].offers[values[shared]]]);
  }
  return placement;
}

} // namespace allot
