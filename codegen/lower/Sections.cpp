// A micro-batch takes a fixed route: forward through the chunks, which lie on the stages in turn, and then
// back. With two stages and two chunks on each, its stops are on the stages 0, 1, 0, 1, 1, 0, 1, 0. Each node
// gets a stop on its own stage, and each stop is a section, followed by another for what it sends.
#include "codegen/lower/Sections.h"

#include "codegen/lower/MicroBatchLoops.h"
#include "ir/graph/Ops.h"
#include "ir/graph/RowInteraction.h"
#include "ir/plan/Loops.h"
#include "ir/support/ProgramName.h"
#include "passes/training/MicroBatches.h"

#include <llvm/ADT/IntEqClasses.h>

#include <climits>
#include <map>

namespace allot {
namespace {

constexpr int ticksPerStop = plan::ticksPerRound / 2;

/// The tick of a stop if each takes a whole round, where `tick` is the one if each takes half. A stage's
/// backward section comes in the second half of the round.
int spreadOut(int tick, int chunkCount) {
  int stop = tick / ticksPerStop;
  return tick + (stop < chunkCount ? stop : stop - 1) * ticksPerStop;
}

class LoopCutter {
public:
  LoopCutter(const Graph &graph, const Phases &phases, int phase)
      : graph(graph), phases(phases), phase(phase), isForward(graph.nodes.size()), stops(graph.nodes.size()) {
    for (const auto &node : graph.nodes)
      if (isInLoop(node.get()))
        nodes.push_back(node.get());
    findStages();
    findForwardNodes();
  }

  void addTo(Parts &parts) {
    if (stageCount > 1) {
      stopEarly();
      stopLate();
    }
    // By stop, and then by whether it sends.
    std::map<std::pair<int, bool>, int> partOf;
    for (Value node : nodes)
      partOf[{stops[node->id], isSend(node)}] = 0;
    if (partOf.empty())
      return;
    plan::Loop &loop =
        parts.loops.emplace_back(plan::Loop{.stageCount = stageCount, .interleave = chunkCount / stageCount});
    bool hasBackward = llvm::any_of(nodes, [&](Value node) { return node->attributes.has("gradient"); });
    for (auto &[key, part] : partOf) {
      part = parts.count++;
      plan::Section &section = loop.sections.emplace_back(sectionAt(key.first, key.second, part));
      if (stageCount == 1 && hasBackward)
        section.kind = plan::Section::Both;
      if (loop.interleave > 1 || !hasBackward)
        section.tick = spreadOut(section.tick, chunkCount);
    }
    for (Value node : nodes)
      parts.ofNode[node->id] = partOf.at({stops[node->id], isSend(node)});
  }

private:
  bool isInLoop(Value node) const { return phases.ofNode[node->id] == phase; }
  int stageOf(const DeviceGroup &group) const { return stageOfDevice[group.devices.front()]; }
  /// Where its step starts, which for a send is the sender's stage.
  int stageOf(Value node) const {
    return stageOf(node->is(ops::convert) ? node->inputs[0]->group : node->group);
  }
  bool isSend(Value node) const { return stageOf(node) != stageOf(node->group); }

  /// A placement that strays from the route gets further rounds of the stages after its end.
  int chunkAt(int stop) const {
    return stop / chunkCount == 1 ? 2 * chunkCount - 1 - stop : stop % chunkCount;
  }
  int stageAt(int stop) const { return chunkAt(stop) % stageCount; }

  plan::Section sectionAt(int stop, bool sends, int part) const {
    plan::Section::Kind kind = stop < chunkCount ? plan::Section::Forward : plan::Section::Backward;
    // Every other stage sends first. In the order of the stages, each send would wait for the one before.
    return {sends ? plan::Section::Send : kind,
            part,
            part + 1,
            stageAt(stop),
            chunkAt(stop),
            stop * ticksPerStop + (sends ? 1 + stop % 2 : 0)};
  }

  void findStages() {
    llvm::IntEqClasses joined;
    const DeviceGroup *previous = nullptr;
    for (Value node : nodes) {
      if (previous && *previous == node->group)
        continue;
      previous = &node->group;
      joined.grow(*llvm::max_element(node->group.devices) + 1);
      for (int device : node->group.devices)
        joined.join(device, node->group.devices.front());
      stageOfDevice.resize(
          std::max<size_t>(stageOfDevice.size(), *llvm::max_element(node->group.devices) + 1));
    }
    // Inputs and masks may come at any point of the graph, so the order goes by the model's own work first.
    std::vector<bool> seesVariable(graph.nodes.size());
    for (const auto &node : graph.nodes)
      seesVariable[node->id] = node->is(ops::read) || llvm::any_of(node->inputs, [&](Value input) {
                                 return seesVariable[input->id];
                               });
    std::map<unsigned, int> stages;
    for (bool takesAny : {false, true})
      for (Value node : nodes)
        if (takesAny || (seesVariable[node->id] && hasRows(node->type)))
          stages.try_emplace(joined.findLeader(node->group.devices.front()), stages.size());
    for (auto [device, stage] : llvm::enumerate(stageOfDevice))
      if (auto found = stages.find(joined.findLeader(device)); found != stages.end())
        stage = found->second;
    stageCount = chunkCount = std::max(static_cast<int>(stages.size()), 1);
  }

  void findForwardNodes() {
    for (const GraphOutput &output : graph.outputs)
      isForward[output.value->id] = hasRows(output.value->type);
    for (Value node : llvm::reverse(nodes)) {
      if (node->is(ops::accumulate))
        isForward[node->id] = !node->attributes.has("gradient");
      if (isForward[node->id])
        for (Value input : node->inputs)
          isForward[input->id] = true;
    }
  }

  /// Gives each node the first stop at which its operands have arrived. The forward pass sets the route.
  void stopEarly() {
    auto stopFrom = [&](Value node, int stop, auto stageAtStop) {
      for (Value input : node->inputs)
        if (isInLoop(input))
          stop = std::max(stop, stops[input->id] + (isSend(input) ? 1 : 0));
      while (stageAtStop(stop) != stageOf(node))
        ++stop;
      return stops[node->id] = stop;
    };
    for (Value node : nodes)
      if (isForward[node->id]) {
        int stop = stopFrom(node, 0, [&](int forwardStop) { return forwardStop % stageCount; });
        chunkCount = std::max(chunkCount, (stop / stageCount + 1) * stageCount);
      }
    for (Value node : nodes)
      if (!isForward[node->id])
        stopFrom(node, chunkCount, [&](int stop) { return stageAt(stop); });
  }

  /// Moves each node to the last stop before its users, so that masks, gathered weights and recomputed values
  /// are not kept for the chunks in between.
  void stopLate() {
    std::vector<int> firstUse(graph.nodes.size(), INT_MAX);
    for (Value node : llvm::reverse(nodes)) {
      int &stop = stops[node->id];
      if (firstUse[node->id] != INT_MAX) {
        stop = std::min(firstUse[node->id] - (isSend(node) ? 1 : 0),
                        isForward[node->id] ? chunkCount - 1 : INT_MAX);
        while (stageAt(stop) != stageOf(node))
          --stop;
      }
      for (Value input : node->inputs)
        firstUse[input->id] = std::min(firstUse[input->id], stop);
    }
  }

  const Graph &graph;
  const Phases &phases;
  int phase;
  std::vector<Value> nodes;
  std::vector<int> stageOfDevice;
  int stageCount = 1, chunkCount = 1;
  // By node.
  std::vector<bool> isForward;
  std::vector<int> stops;
};

/// Those of a `forward` graph that no effect needs, and no output but a gradient.
std::vector<bool> findBackwardNodes(const Graph &graph) {
  std::vector<bool> isBackward(graph.nodes.size(), programKindOf(graph.name) == ProgramName::Forward);
  for (const GraphOutput &output : graph.outputs)
    if (!isGradientName(output.name))
      isBackward[output.value->id] = false;
  for (const auto &node : llvm::reverse(graph.nodes)) {
    if (node->op->hasEffect || (node->is(ops::input) && !isGradientName(node->symbol())))
      isBackward[node->id] = false;
    if (!isBackward[node->id])
      for (Value input : node->inputs)
        isBackward[input->id] = false;
  }
  return isBackward;
}

} // namespace

Parts findParts(const Graph &graph) {
  if (microBatchRows(graph) == 0) {
    std::vector<bool> isBackward = findBackwardNodes(graph);
    return {.count = 2, .ofNode = {isBackward.begin(), isBackward.end()}};
  }
  Phases phases = findPhases(graph);
  Parts parts{.count = 0, .ofNode = std::vector<int>(graph.nodes.size())};
  for (int phase = 0; phase < phases.count; ++phase) {
    if (Phases::isLoop(phase)) {
      LoopCutter(graph, phases, phase).addTo(parts);
      continue;
    }
    for (const auto &node : graph.nodes)
      if (phases.ofNode[node->id] == phase)
        parts.ofNode[node->id] = parts.count;
    ++parts.count;
  }
  return parts;
}

bool sendAhead(plan::Loop &loop) {
  auto isBackward = [](const plan::Section &section) { return section.kind == plan::Section::Backward; };
  if (loop.interleave > 1 || llvm::none_of(loop.sections, isBackward))
    return false;
  for (plan::Section &section : loop.sections)
    section.tick = spreadOut(section.tick, loop.stageCount);
  return true;
}

} // namespace allot
