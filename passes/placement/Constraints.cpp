#include "passes/placement/Constraints.h"

#include "ir/support/ProgramName.h"
#include "passes/training/Analysis.h"

namespace allot {
namespace {

/// Keeps the choices that are `preferred`, if there are any.
void prefer(std::vector<Choice> &choices, llvm::function_ref<bool(const Choice &)> preferred) {
  if (llvm::any_of(choices, preferred))
    llvm::erase_if(choices, std::not_fn(preferred));
}

bool splitsBatch(const Choice &choice) { return choice.splitsBatch; }
bool splitsModel(const Choice &choice) { return choice.splitsModel; }

/// What `strategy` asks of a node that no pin matches, as a pin; empty if it leaves the node free.
std::optional<Pin> strategyPin(const Strategy &strategy, const Node &node) {
  switch (strategy.kind) {
  case Strategy::Single:
    return Pin{.kind = Pin::Device};
  case Strategy::Ddp:
    return Pin{.kind = Pin::DataParallel};
  case Strategy::DataParallel:
    return Pin{.kind = node.origin->module == lossModule ? Pin::Device : Pin::Broadcast};
  case Strategy::Auto:
  case Strategy::Fsdp:
  case Strategy::Random:
  case Strategy::Degrees:
    return std::nullopt;
  }
  llvm_unreachable("unknown strategy");
}

} // namespace

Constraints::Constraints(const Module &module, const Graph &graph, const CompileOptions &options,
                         const SearchSpace &space, LayoutTable &layouts)
    : module(module), options(options), space(space), layouts(layouts), finder(graph, layouts),
      bySpeed(options.pins.empty() ? DeviceGroup() : everyDevice(options)),
      inEqualShares(DeviceGroup::firstDevices(options.cluster.size())) {
  if (!space.mesh)
    return;
  isWeight = findWeightNodes(graph);
  hasGradient =
      isDifferentiated(graph.name) ? findActiveNodes(module, graph) : std::vector<bool>(graph.nodes.size());
}

std::vector<Choice> Constraints::choicesFor(const Node &node, const Pin *userPin) const {
  const Variable *variable = node.op->kind == OpKind::Access ? module.findVariable(node.symbol()) : nullptr;
  if (variable && !variable->group.empty()) {
    bool isOnStage = space.mesh && space.mesh->stageOf(variable->group);
    LayoutId home = layouts.idOf(Layout::of(variable->type, isOnStage ? space.groups[0] : variable->group));
    return {Choice{.result = home, .work = home}};
  }
  if (space.mesh && !userPin)
    return meshChoices(node, variable, *space.mesh);
  std::optional<Pin> pin = userPin ? *userPin : strategyPin(options.strategy, node);
  if (!pin)
    return freeChoices(node);
  // Statistics stay where they are computed: every device has the same, so a broadcast would be waste.
  if (variable && pin->kind == Pin::Broadcast && variable->role != VariableRole::Statistic)
    return finder.choicesFor(node, DeviceGroup::single(0), Breadth::Every);
  if (variable && userPin && pin->kind == Pin::DataParallel && isSharded(*variable))
    return finder.choicesOnMesh(node, bySpeed, bySpeed.size(), 1, /*shards=*/true);
  bool isBaseline = options.strategy.kind != Strategy::Auto && options.strategy.kind != Strategy::Random;
  std::vector<Choice> choices = pinnedChoices(node, *pin, isBaseline ? inEqualShares : bySpeed);
  if (variable && variable->type.rank() >= 2)
    prefer(choices, splitsModel);
  return choices;
}

std::vector<Choice> Constraints::freeChoices(const Node &node) const {
  std::vector<Choice> choices = finder.choicesFor(
      node, space.groups, options.strategy.kind == Strategy::Random ? Breadth::Every : Breadth::Useful);
  if (space.keepsRowsApart) {
    auto betweenRows = [&](const Choice &choice) { return layouts[choice.work].across; };
    llvm::erase_if(choices, [&](const Choice &choice) {
      return betweenRows(choice).isSplit() && betweenRows(choice).cut.parts.isStatic();
    });
    prefer(choices, [&](const Choice &choice) { return betweenRows(choice).isSplit(); });
  }
  return choices;
}

/// A small vector is not worth a collective of its own.
bool Constraints::isSharded(const Variable &variable) const {
  constexpr int64_t smallestVectorBytes = 1 << 20;
  Sharding sharding = options.sharding.value_or(Sharding::None);
  return variable.role == VariableRole::Parameter &&
         (sharding == Sharding::Full ||
          (sharding == Sharding::Optimizer && options.trains() && !variable.frozen)) &&
         (variable.type.rank() >= 2 || variable.type.sizeBytes(1) >= smallestVectorBytes);
}

/// Tensor parallelism means that weights are split where they live and where they are multiplied. Training
/// also splits the work between the products, so that no device keeps a whole activation; the search then
/// finds that the sequence is the cheapest axis for that.
std::vector<Choice> Constraints::meshChoices(const Node &node, const Variable *variable,
                                             const Mesh &mesh) const {
  std::vector<Choice> choices =
      finder.choicesOnMesh(node, space.groups[0], mesh.data, mesh.tensor, variable && isSharded(*variable));
  if (mesh.tensor == 1)
    return choices;
  auto isSplitWithin = [&](LayoutId layout) { return layouts[layout].within.isSplit(); };
  if (variable && variable->role == VariableRole::Parameter && variable->type.rank() >= 2)
    prefer(choices, [&](const Choice &choice) { return isSplitWithin(choice.result); });
  if (isWeight[node.id] || variable)
    return choices;
  for (auto [operand, input] : llvm::enumerate(node.inputs))
    if (node.op->isLibraryCall() && isWeight[input->id])
      prefer(choices, [&](const Choice &choice) { return isSplitWithin(choice.operands[operand]); });
  if (hasGradient[node.id] && node.op->kind != OpKind::View)
    prefer(choices, splitsModel);
  return choices;
}

std::vector<Choice> Constraints::pinnedChoices(const Node &node, const Pin &pin,
                                               const DeviceGroup &parallel) const {
  std::vector<Choice> choices = finder.choicesFor(
      node, pin.kind == Pin::Device ? DeviceGroup::single(pin.device) : parallel, Breadth::Every);
  if (pin.kind == Pin::ModelParallel) {
    llvm::erase_if(choices, splitsBatch);
    if (node.op->isLibraryCall())
      prefer(choices, splitsModel);
  } else {
    llvm::erase_if(choices, splitsModel);
    prefer(choices, splitsBatch);
  }
  return choices;
}

} // namespace allot
