#include "passes/placement/Mesh.h"

#include "ir/graph/Op.h"
#include "ir/support/Text.h"

namespace allot {

Mesh Mesh::over(llvm::ArrayRef<int> order, const Strategy &degrees) {
  Mesh mesh{degrees.data, degrees.tensor};
  size_t size = static_cast<size_t>(degrees.data) * degrees.tensor;
  for (int stage = 0; stage < degrees.pipeline; ++stage) {
    DeviceGroup &group = mesh.stages.emplace_back();
    llvm::append_range(group.devices, order.slice(stage * size, size));
    if (degrees.data > 1 && degrees.tensor > 1)
      group.columns = degrees.tensor;
    else
      llvm::sort(group.devices);
  }
  return mesh;
}

void Mesh::assign(const UnitChain &chain, llvm::ArrayRef<int> chunkEnds) {
  stageOfParameter.clear();
  if (stages.size() == 1)
    return;
  for (auto [index, unit] : llvm::enumerate(chain.units)) {
    auto chunk = llvm::upper_bound(chunkEnds, static_cast<int>(index)) - chunkEnds.begin();
    for (const std::string &parameter : unit.parameters)
      stageOfParameter[parameter] = static_cast<int>(chunk % std::ssize(stages));
  }
}

std::optional<int> Mesh::stageOf(const DeviceGroup &group) const {
  auto found = llvm::find(stages, group);
  return found == stages.end() ? std::nullopt : std::optional(static_cast<int>(found - stages.begin()));
}

std::vector<int> Mesh::stagesOfNodes(const Graph &graph, const Module &module) const {
  std::vector<int> found(graph.nodes.size());
  if (stages.size() == 1)
    return found;
  UnitChain chain = findUnits(graph, module, /*leastCount=*/SIZE_MAX);
  std::vector<int> stageOfUnit;
  int stage = 0;
  for (const Unit &unit : chain.units) {
    for (const std::string &parameter : llvm::reverse(unit.parameters))
      if (auto known = stageOfParameter.find(parameter); known != stageOfParameter.end())
        stage = known->second;
    stageOfUnit.push_back(stage);
  }
  llvm::StringMap<int> homes = stageOfParameter;
  for (const auto &node : graph.nodes) {
    int &own = found[node->id] = stageOfUnit[chain.unitOfNode[node->id]];
    if (node->op->kind != OpKind::Access)
      continue;
    const DeviceGroup &home = module.findVariable(node->symbol())->group;
    own = home.empty() ? homes.try_emplace(node->symbol(), own).first->second : stageOf(home).value_or(0);
  }
  return found;
}

std::optional<Strategy> degreesOf(Strategy strategy, const Cluster &cluster) {
  if (strategy.kind == Strategy::Fsdp || strategy.kind == Strategy::Ddp)
    strategy.data = cluster.size();
  else if (strategy.kind != Strategy::Degrees && strategy.kind != Strategy::Single)
    return std::nullopt;
  return strategy;
}

llvm::Error checkDegrees(const Strategy &degrees, const UnitChain &chain, const CompileOptions &options) {
  std::string place = "--strategy " + nameOf(options.strategy);
  if (int64_t count = int64_t{degrees.data} * degrees.tensor * degrees.pipeline;
      count > options.cluster.size())
    return userError(place,
                     "that takes " + formatCount(count, "device") + ", and " + options.cluster.spec +
                         " has " + llvm::Twine(options.cluster.size()),
                     "lower the degrees, or name a larger --cluster");
  if (degrees.kind == Strategy::Fsdp && options.sharding.value_or(Sharding::Full) != Sharding::Full)
    return userError(place, "it shards everything, and so contradicts --shard " + nameOf(*options.sharding),
                     "use --strategy data=" + llvm::Twine(degrees.data) + " with that --shard");
  if (degrees.pipeline == 1)
    return llvm::Error::success();
  if (!options.pins.empty())
    return userError(place, "a pin names devices that a stage may not have",
                     "leave out --pin, or the pipeline");
  if (int64_t interleave = options.interleave.value_or(1);
      interleave > std::ssize(chain.units) / degrees.pipeline)
    return userError(place,
                     "the model has " + formatCount(std::ssize(chain.units), "layer") +
                         " with parameters, which is too few for " + llvm::Twine(degrees.pipeline) +
                         " stages" +
                         (interleave > 1 ? " of " + std::to_string(interleave) + " runs each" : ""),
                     interleave > 1 ? "use fewer stages, or a lower --interleave" : "use fewer stages");
  return llvm::Error::success();
}

} // namespace allot
