#include "codegen/lower/ProgramLowering.h"

#include "codegen/lower/Accumulators.h"
#include "codegen/lower/Assignments.h"
#include "codegen/lower/CallSteps.h"
#include "codegen/lower/Fusion.h"
#include "codegen/lower/LibrarySteps.h"
#include "codegen/lower/Ordering.h"
#include "codegen/lower/Sections.h"
#include "ir/graph/Ops.h"
#include "ir/support/ProgramName.h"
#include "passes/training/MicroBatches.h"

#include <llvm/ADT/SmallVectorExtras.h>

namespace allot {
namespace {

using plan::BufferId;

llvm::SmallVector<int, 4> sortedDevices(const DeviceGroup &group, const DeviceGroup &other = {}) {
  llvm::SmallVector<int, 4> devices = group.devices;
  devices.append(other.devices);
  llvm::sort(devices);
  devices.erase(llvm::unique(devices), devices.end());
  return devices;
}

GraphStrides storingAccumulators(const Graph &graph, GraphStrides strides) {
  for (const auto &node : graph.nodes)
    if (node->is(ops::accumulate))
      strides.mustStore[node->id] = true;
  return strides;
}

/// An accumulator is updated in place, which only the last stage of a kernel may do. So it shares its kernel
/// with no other kind of node.
std::vector<int> partitionsForFusion(const Graph &graph, const Parts &parts) {
  std::vector<int> partitions;
  partitions.reserve(graph.nodes.size());
  for (const auto &node : graph.nodes)
    partitions.push_back(2 * parts.ofNode[node->id] + (node->is(ops::accumulate) ? 1 : 0));
  return partitions;
}

/// Makes the sections count steps, where part n starts at `starts[n]`, and drops what is left empty.
std::vector<plan::Loop> overSteps(std::vector<plan::Loop> loops, llvm::ArrayRef<int> starts) {
  for (plan::Loop &loop : loops) {
    for (plan::Section &section : loop.sections) {
      section.begin = starts[section.begin];
      section.end = starts[section.end];
    }
    llvm::erase_if(loop.sections, [](const plan::Section &section) { return section.begin == section.end; });
  }
  llvm::erase_if(loops, [](const plan::Loop &loop) { return loop.sections.empty(); });
  return loops;
}

class ProgramLowering {
public:
  ProgramLowering(const Graph &graph, GraphStrides graphStrides, Store &store)
      : graph(graph), strides(storingAccumulators(graph, std::move(graphStrides))), parts(findParts(graph)),
        roles(assignRoles(graph, strides, {parts.ofNode, store.isForGpu()})), store(store),
        steps(parts.count), isForward(programKindOf(graph.name) == ProgramName::Forward) {}

  void addTo(std::vector<plan::Program> &programs, bool overlaps) {
    // Steps cannot move without the risk of throwing, so a vector that grew would copy them all.
    for (auto [part, list] : llvm::enumerate(steps))
      list.reserve(llvm::count(parts.ofNode, static_cast<int>(part)));
    for (const FusedKernel &fused :
         fuse(graph, strides, roles, partitionsForFusion(graph, parts), store.sizes))
      addKernel(fused);
    for (const auto &node : graph.nodes) {
      if (roles.calls[node->id].call)
        addLibraryCall(*node, roles.calls[node->id]);
      else if (node->op->kind == OpKind::Call)
        addStep(*node, node->op->name, lowerCall(*node, buffers), node->inputs);
      else if (node->is(ops::convert))
        addCollective(*node);
      else if (node->is(ops::input))
        addInput(*node);
      else if (node->is(ops::check))
        addCheck(*node);
    }
    for (const GraphOutput &output : graph.outputs)
      (isForward && isGradientName(output.name) ? backward : program)
          .outputs.push_back({signatureOf(output.name, output.value->type), asHeld(output.value)});

    std::vector<int> starts = {0};
    for (auto [part, pending] : llvm::enumerate(steps)) {
      std::vector<plan::Step> ordered =
          commitAssignments(schedule(std::move(pending), program.arena, overlaps),
                            [&](BufferId variable) { return store.localElementCount(variable); });
      std::vector<plan::Step> &all = programOf(static_cast<int>(part)).steps;
      if (all.empty())
        all = std::move(ordered);
      else
        std::ranges::move(ordered, std::back_inserter(all));
      starts.push_back(static_cast<int>(all.size()));
    }
    program.loops = overSteps(std::move(parts.loops), starts);
    programs.push_back(std::move(program));
    if (isForward) {
      backward.name = backwardProgramOf(graph.name);
      programs.push_back(std::move(backward));
    }
  }

private:
  class Surroundings final : public FusedSurroundings {
  public:
    Surroundings(ProgramLowering &lowering, const FusedKernel &fused)
        : FusedSurroundings(fused, lowering.roles), lowering(lowering), group(fused.members[0].node->group) {}
    BufferId bufferOf(Value base) override { return lowering.buffers.of(base); }
    BufferId tableOf(const Literal &table) override { return lowering.store.table(table, group); }

  private:
    ProgramLowering &lowering;
    const DeviceGroup &group;
  };

  static plan::Signature signatureOf(llvm::StringRef name, const TensorType &type) {
    return {name.str(), type.element, wholeSizes(type.shape)};
  }

  plan::Program &programOf(int part) { return isForward && part == 1 ? backward : program; }

  /// For values that `assignStrides` made dense.
  AxisOrder orderOf(Value value) {
    return denseOrderOf(value, strides[value], store.sizes).value_or(AxisOrder());
  }
  plan::Distributed asHeld(Value value) {
    return distribute(buffers.of(value), value->type, orderOf(value), Layout::of(value->type, value->group));
  }

  static std::string labelOf(const Node &node, llvm::StringRef what) {
    return ((node.origin->module.empty() ? node.origin->place : node.origin->module) + ": " + what).str();
  }
  static PendingStep pendingStep(const Node &node, llvm::StringRef what, decltype(plan::Step::work) work) {
    return {{labelOf(node, what), sortedDevices(node.group), std::move(work)}, node.id};
  }

  /// `read` are the values that the step loads.
  PendingStep &addStep(const Node &node, llvm::StringRef what, decltype(plan::Step::work) work,
                       llvm::ArrayRef<Value> read) {
    PendingStep &pending =
        steps[parts.ofNode[node.id]].emplace_back(pendingStep(node, what, std::move(work)));
    for (Value value : read)
      for (Value awaited : awaitedBy(value, strides))
        pending.awaited.push_back(buffers.of(awaited));
    return pending;
  }

  void addKernel(const FusedKernel &fused) {
    const Node &first = *fused.members[0].node;
    Surroundings surroundings(*this, fused);
    KernelBuilder builder(surroundings, strides, store.sizes, first.group);
    buildKernel(fused, builder);
    plan::Kernel kernel = builder.finish();
    if (kernel.stages.empty())
      return;
    for (const FusedKernel::Member &member : fused.members)
      if (member.node->is(ops::accumulate))
        addAccumulator(*member.node, kernel);
    PendingStep &pending =
        addStep(first, first.op->name, std::move(kernel),
                llvm::map_to_vector(builder.reads(), std::mem_fn(&KernelBuilder::Read::value)));
    pending.position = fused.position;
    for (const FusedKernel::Member &member : fused.members)
      if (member.node->is(ops::assign))
        pending.assignments.push_back({buffers.of(member.node), store.variable(member.node->symbol())});
  }

  void addAccumulator(const Node &node, plan::Kernel &kernel) {
    accumulateInPlace(kernel, node, buffers.of(&node));
    auto loop =
        llvm::find_if(parts.loops, [&](const plan::Loop &own) { return parts.ofNode[node.id] < own.end(); });
    steps[loop->begin() - 1].push_back(
        pendingStep(node, "clear", startOfAccumulation(node, buffers.of(&node), store.sizes)));
  }

  void addLibraryCall(const Node &last, const LibraryCall &library) {
    LibraryStep step = lowerLibraryCall(last, library, buffers);
    addStep(last, library.call->op->name, std::move(step.work), step.read).step.label =
        labelOf(*library.call, library.call->op->name);
  }

  /// A pairwise conversion, with a line for each sender and its receiver.
  LineConversion lowerSend(const Node &node, const DeviceGroup &from, const DeviceGroup &to) {
    AxisOrder order = orderOf(&node);
    plan::Distributed piece{.order = {order.begin(), order.end()}};
    // A device's shard is empty in the group that it is not in, so both ends find the same extent.
    for (const Dim &dim : node.type.shape)
      piece.extents.push_back(store.sizes.localSize(dim, from) +
                              (dim.cut ? store.sizes.localSize(dim, to) : 0));
    LineConversion send{{piece, piece}};
    send.conversion.from.group = from;
    send.conversion.to.group = to;
    for (auto [sender, receiver] : llvm::zip_equal(from.devices, to.devices))
      send.lines.push_back({.devices = {sender, receiver}});
    return send;
  }

  void addCollective(const Node &node) {
    Layout from = sourceLayout(node), to = targetLayout(node);
    plan::CollectiveKind kind = collectiveFor(from, to);
    bool isSend = isPairwise(from, to);
    auto [conversion, lines] = isSend ? lowerSend(node, from.group, to.group)
                                      : lowerConversion(node.type, orderOf(&node), from, to, store.sizes);
    conversion.from.buffer = buffers.of(node.inputs[0]);
    conversion.to.buffer = buffers.of(&node);
    PendingStep &pending =
        addStep(node, nameOf(kind), plan::Collective{kind, node.attributes.has("parameters"), {conversion}},
                node.inputs);
    pending.step.devices = sortedDevices(from.group, to.group);
    pending.lines = std::move(lines);
    pending.isSend = isSend;
    if (node.attributes.has("pack"))
      pending.pack = node.attributes.integer("pack");
  }

  void addInput(const Node &node) {
    std::vector<plan::Input> &inputs = programOf(parts.ofNode[node.id]).inputs;
    auto input = llvm::find_if(
        inputs, [&](const plan::Input &known) { return known.signature.name == node.symbol(); });
    if (input == inputs.end())
      input = inputs.insert(input, plan::Input{signatureOf(node.symbol(), node.type)});
    input->copies.push_back(asHeld(&node));
  }

  void addCheck(const Node &node) {
    auto text = [&](llvm::StringRef name) { return node.attributes.text(name).str(); };
    program.checks.push_back({buffers.of(node.inputs[0]), sortedDevices(node.group), node.origin->str(),
                              text("subject"), text("problem"), text("remedy")});
  }

  const Graph &graph;
  GraphStrides strides;
  Parts parts;
  NodeRoles roles;
  Store &store;
  /// By part.
  std::vector<std::vector<PendingStep>> steps;
  bool isForward;
  /// All buffers are in the arena of the first.
  plan::Program program{.name = graph.name, .microBatchRows = microBatchRows(graph)}, backward;
  ValueBuffers buffers{graph, strides, store, program};
};

} // namespace

void lowerGraph(const Graph &graph, GraphStrides strides, Store &store, bool overlaps,
                std::vector<plan::Program> &programs) {
  ProgramLowering(graph, std::move(strides), store).addTo(programs, overlaps);
}

} // namespace allot
