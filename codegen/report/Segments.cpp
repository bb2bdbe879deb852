#include "codegen/report/Segments.h"

#include "ir/graph/Ops.h"
#include "passes/placement/Regions.h"
#include "passes/training/Analysis.h"

#include <llvm/ADT/MapVector.h>

#include <set>

namespace allot {
namespace {

class SegmentFinder {
public:
  SegmentFinder(const Module &module, const Graph &graph)
      : graph(graph), styles(regionStyles(graph)), groups(numberGroups(graph)),
        parametersAt(graph.nodes.size()) {
    std::vector<Value> firstWork = findFirstWork(graph);
    for (const auto &node : graph.nodes) {
      const Variable *variable = node->is(ops::read) ? module.findVariable(node->symbol()) : nullptr;
      if (!variable || variable->role != VariableRole::Parameter)
        continue;
      Value work = firstWork[node->id] ? firstWork[node->id] : node.get();
      parametersAt[work->id].push_back(variable);
      if (work->group.size() > 1)
        batchKinds.try_emplace(work->region, batchKindOf(*variable));
    }
  }

  Segmentation run(int64_t batch) {
    Segmentation found;
    std::vector<bool> isWeight = findWeightNodes(graph);
    // A module's small ops may run elsewhere, so it is listed where most of its work is.
    llvm::MapVector<llvm::StringRef, std::map<size_t, double>> workByModule;
    for (const auto &node : graph.nodes) {
      int64_t parameterBytes = 0;
      for (const Variable *parameter : parametersAt[node->id]) {
        batchKinds[node->region] = batchKindOf(*parameter);
        addParameter(segments[segmentOf(*node)], *parameter);
        parameterBytes += parameter->type.sizeBytes(1);
      }
      found.nodes.push_back({kindOf(*node), parameterBytes});
      Cost cost = node->op->cost(*node);
      if (isLayerWork(*node, isWeight) && cost.flopsPerPoint > 0)
        workByModule[node->origin->module][segmentOf(*node)] +=
            static_cast<double>(cost.points.at(batch)) * cost.flopsPerPoint;
    }
    std::vector<std::pair<size_t, llvm::StringRef>> homes;
    for (const auto &[path, work] : workByModule)
      homes.emplace_back(llvm::max_element(work, llvm::less_second())->first, path);
    nameModules(homes);
    if (segments.size() > 1)
      llvm::erase_if(segments, [](const Report::Segment &segment) {
        return segment.modules.empty() && segment.parameters.empty();
      });
    found.segments = std::move(segments);
    return found;
  }

private:
  static Pin::Kind batchKindOf(const Variable &parameter) {
    return parameter.group.size() == 1 ? Pin::Broadcast : Pin::DataParallel;
  }

  Pin::Kind kindOf(const Node &node) {
    if (node.group.size() == 1)
      return Pin::Device;
    if (styles.lookup(node.region) == ParallelStyle::Model)
      return Pin::ModelParallel;
    return batchKinds.try_emplace(node.region, Pin::DataParallel).first->second;
  }

  size_t segmentOf(const Node &node) {
    Pin::Kind kind = kindOf(node);
    auto [entry, isNew] = indices.try_emplace({node.region, groups[node.id], kind}, segments.size());
    if (isNew)
      segments.push_back({.placement = nameOf(kind).str(),
                          .devices = {node.group.devices.begin(), node.group.devices.end()},
                          .columns = node.group.columns});
    return entry->second;
  }

  /// Lists each module under its outermost ancestor that lies wholly in the segment.
  void nameModules(llvm::ArrayRef<std::pair<size_t, llvm::StringRef>> uses) {
    auto ancestorsOf = [](llvm::StringRef path) {
      llvm::SmallVector<llvm::StringRef> ancestors;
      for (size_t dot = path.find('.'); dot != llvm::StringRef::npos; dot = path.find('.', dot + 1))
        ancestors.push_back(path.take_front(dot));
      ancestors.push_back(path);
      return ancestors;
    };
    llvm::StringMap<std::set<size_t>> holders;
    for (auto [segment, path] : uses)
      for (llvm::StringRef ancestor : ancestorsOf(path))
        holders[ancestor].insert(segment);
    std::set<std::pair<size_t, llvm::StringRef>> listed;
    for (auto [segment, path] : uses) {
      llvm::SmallVector<llvm::StringRef> ancestors = ancestorsOf(path);
      llvm::StringRef name =
          *std::find_if(ancestors.begin(), ancestors.end() - 1,
                        [&](llvm::StringRef ancestor) { return holders[ancestor].size() == 1; });
      if (!name.empty() && listed.emplace(segment, name).second)
        segments[segment].modules.push_back(name.str());
    }
  }

  const Graph &graph;
  llvm::StringMap<ParallelStyle> styles;
  std::vector<int> groups;
  /// By the first node that works with them.
  std::vector<llvm::SmallVector<const Variable *, 1>> parametersAt;
  /// For each region, the kind of its latest parameter, which the nodes without parameters follow.
  llvm::StringMap<Pin::Kind> batchKinds;
  std::map<std::tuple<std::string, int, Pin::Kind>, size_t> indices;
  std::vector<Report::Segment> segments;
};

} // namespace

void addParameter(Report::Segment &segment, const Variable &parameter) {
  segment.parameters.push_back(parameter.name);
  segment.parameterBytes += parameter.type.sizeBytes(1);
  if (parameter.type.splitAxis() >= 0)
    segment.shardedBytes += parameter.type.sizeBytes(1);
}

Segmentation segmentGraph(const Module &module, const Graph &graph, int64_t batch) {
  return SegmentFinder(module, graph).run(batch);
}

} // namespace allot
