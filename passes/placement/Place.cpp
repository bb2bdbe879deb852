// States placement as a sum of costs over decisions, one for each op, variable and value with several uses.
#include "passes/placement/Place.h"

#include "ir/graph/Ops.h"
#include "passes/Passes.h"
#include "passes/placement/Apply.h"
#include "passes/placement/Constraints.h"
#include "passes/placement/Eliminate.h"
#include "passes/placement/Pins.h"
#include "passes/placement/Prices.h"

#include <random>
#include <set>

namespace allot {
namespace {

constexpr size_t tableBudget = size_t{1} << 21;

class GraphPlacer {
public:
  GraphPlacer(Module &module, Graph &graph, const CompileOptions &options, std::vector<DeviceGroup> groups)
      : module(module), graph(graph), options(options), groups(std::move(groups)),
        decisionOf(graph.nodes.size(), -1), uses(graph.nodes.size()), sharedLayouts(graph.nodes.size()) {
    placement = {.choices = std::vector<const Choice *>(graph.nodes.size()),
                 .shared = std::vector<const Layout *>(graph.nodes.size()),
                 .defaultGroup = DeviceGroup::single(this->groups.front().devices.front()),
                 .gathersOutputs = options.strategy.kind == Strategy::DataParallel};
  }

  /// Gives whether the search was exact.
  llvm::Expected<bool> run(const PinTable &pins, const SearchWeights &weights) {
    listDecisions(pins);
    listSharedLayouts();
    bool exact = true;
    if (options.strategy.kind == Strategy::Random)
      pickAtRandom();
    else
      exact = search(Prices(module, graph, options, weights));
    ALLOT_TRY(applyPlacement(module, graph, placement));
    return exact;
  }

private:
  struct Decision {
    /// For a variable, its `read` if it has one.
    Value node;
    std::vector<Choice> choices;
  };
  struct Use {
    Value user;
    size_t operand;
    const Layout &neededBy(const Choice &choice) const {
      return user->is(ops::assign) ? choice.result : choice.operands[operand];
    }
  };

  std::vector<Choice> choicesFor(const Node &node, const ChoiceFinder &finder, const Pin *userPin) const {
    const Variable *variable = node.op->kind == OpKind::Access ? module.findVariable(node.symbol()) : nullptr;
    if (variable && !variable->group.empty())
      return {Choice{.result = Layout::of(variable->type, variable->group)}};
    std::optional<Pin> pin = userPin ? *userPin : strategyPin(options.strategy, node);
    if (!pin)
      return finder.choicesFor(node, groups);
    return variable ? pinnedHomes(finder, node, *variable, *pin, options.cluster)
                    : pinnedChoices(finder, node, *pin, options.cluster);
  }

  void listDecisions(const PinTable &pins) {
    ChoiceFinder finder(graph);
    std::vector<const Pin *> pinOf = pins.forNodes(graph);
    llvm::StringMap<int> homes;
    for (const auto &node : graph.nodes) {
      if (node->op->kind == OpKind::Source)
        continue;
      int next = static_cast<int>(decisions.size());
      decisionOf[node->id] =
          node->op->kind == OpKind::Access ? homes.try_emplace(node->symbol(), next).first->second : next;
      if (decisionOf[node->id] == next)
        decisions.push_back({node.get(), choicesFor(*node, finder, pinOf[node->id])});
      for (auto [operand, input] : llvm::enumerate(node->inputs))
        uses[input->id].push_back({node.get(), operand});
    }
  }

  const std::vector<Choice> &choicesOf(Value node) const { return decisions[decisionOf[node->id]].choices; }

  /// A value is worth sharing in a layout that its producer gives or that one of its users takes.
  void listSharedLayouts() {
    for (const auto &node : graph.nodes) {
      if (decisionOf[node->id] < 0 || uses[node->id].size() < 2)
        continue;
      std::vector<const Layout *> &layouts = sharedLayouts[node->id];
      auto add = [&](const Layout &layout) {
        if (!layout.isPartial() &&
            llvm::none_of(layouts, [&](const Layout *known) { return *known == layout; }))
          layouts.push_back(&layout);
      };
      for (const Choice &choice : choicesOf(node.get()))
        add(choice.result);
      for (const Use &use : uses[node->id])
        for (const Choice &choice : choicesOf(use.user))
          add(use.neededBy(choice));
    }
  }

  /// Adds the cost of bringing `value` to its users. Gives the variable of its shared layout, or -1.
  int addConversions(MinSumProblem &problem, const Prices &prices, Value value) const {
    int source = decisionOf[value->id];
    std::vector<const Layout *> offered;
    for (const Choice &choice : choicesOf(value))
      offered.push_back(&choice.result);
    int sharedVariable = -1;
    if (const std::vector<const Layout *> &shared = sharedLayouts[value->id]; !shared.empty()) {
      sharedVariable = problem.addVariable(static_cast<int>(shared.size()));
      problem.addCost(source, sharedVariable, [&](int from, int to) {
        return prices.ofConversion(value, *offered[from], *shared[to]);
      });
      source = sharedVariable;
      offered = shared;
    }
    for (const Use &use : uses[value->id])
      problem.addCost(source, decisionOf[use.user->id], [&](int from, int to) {
        return prices.ofConversion(value, *offered[from], use.neededBy(choicesOf(use.user)[to]));
      });
    return sharedVariable;
  }

  bool search(const Prices &prices) {
    MinSumProblem problem;
    for (const Decision &decision : decisions)
      problem.addCost(problem.addVariable(static_cast<int>(decision.choices.size())), [&](int value) {
        const Choice &choice = decision.choices[value];
        return decision.node->op->kind == OpKind::Access ? prices.ofHome(*decision.node, choice)
                                                         : prices.ofNode(*decision.node, choice);
      });
    std::vector<int> sharedVariables(graph.nodes.size(), -1);
    for (const auto &node : graph.nodes)
      if (decisionOf[node->id] >= 0)
        sharedVariables[node->id] = addConversions(problem, prices, node.get());
    for (const GraphOutput &output : graph.outputs)
      if (decisionOf[output.value->id] >= 0)
        problem.addCost(decisionOf[output.value->id], [&](int value) {
          const Layout &layout = choicesOf(output.value)[value].result;
          return prices.ofConversion(output.value, layout, outputLayout(layout, placement));
        });

    MinSumProblem::Solution solution = problem.solve(tableBudget);
    for (const auto &node : graph.nodes) {
      if (decisionOf[node->id] >= 0)
        placement.choices[node->id] = &choicesOf(node.get())[solution.values[decisionOf[node->id]]];
      if (sharedVariables[node->id] >= 0)
        placement.shared[node->id] = sharedLayouts[node->id][solution.values[sharedVariables[node->id]]];
    }
    return solution.exact;
  }

  /// Half the nodes take their first operand as it comes, so that fused runs occur as well as conversions.
  void pickAtRandom() {
    std::mt19937_64 random(options.strategy.seed);
    for (const auto &node : graph.nodes) {
      if (decisionOf[node->id] < 0)
        continue;
      if (const std::vector<const Layout *> &shared = sharedLayouts[node->id]; !shared.empty())
        placement.shared[node->id] = shared[random() % shared.size()];
      const Decision &decision = decisions[decisionOf[node->id]];
      if (decision.node != node.get()) {
        placement.choices[node->id] = placement.choices[decision.node->id];
        continue;
      }
      std::vector<const Choice *> candidates;
      const Choice *upstream = node->inputs.empty() ? nullptr : placement.choices[node->inputs[0]->id];
      if (upstream && random() % 2 == 0)
        for (const Choice &choice : decision.choices)
          if (Use{node.get(), 0}.neededBy(choice) == upstream->result)
            candidates.push_back(&choice);
      placement.choices[node->id] = candidates.empty() ? &decision.choices[random() % decision.choices.size()]
                                                       : candidates[random() % candidates.size()];
    }
  }

  Module &module;
  Graph &graph;
  const CompileOptions &options;
  std::vector<DeviceGroup> groups;
  std::vector<Decision> decisions;
  // By node.
  std::vector<int> decisionOf;
  std::vector<llvm::SmallVector<Use, 2>> uses;
  std::vector<std::vector<const Layout *>> sharedLayouts;
  Placement placement;
};

std::vector<int> devicesOf(const Graph &graph) {
  std::set<int> devices;
  for (const auto &node : graph.nodes)
    devices.insert(node->group.devices.begin(), node->group.devices.end());
  return {devices.begin(), devices.end()};
}

} // namespace

llvm::Expected<bool> placeModule(Module &module, const CompileOptions &options,
                                 const SearchWeights &weights) {
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  bool exact = true;
  std::vector<int> used;
  for (Graph &graph : module.graphs) {
    if (devicesOf(graph).empty()) {
      ALLOT_ASSIGN(bool isExact,
                   GraphPlacer(module, graph, options, candidateGroups(options, used)).run(pins, weights));
      exact = exact && isExact;
    }
    if (used.empty())
      used = devicesOf(graph);
  }
  return exact;
}

llvm::Error place(Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  ALLOT_TRY(pins.checkAllMatch(module));
  return placeModule(module, options, {}).takeError();
}

} // namespace allot
