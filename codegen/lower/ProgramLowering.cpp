#include "codegen/lower/ProgramLowering.h"

#include "codegen/lower/Assignments.h"
#include "codegen/lower/CallSteps.h"
#include "codegen/lower/Fusion.h"
#include "codegen/lower/LibrarySteps.h"
#include "codegen/lower/Ordering.h"
#include "ir/graph/Ops.h"
#include "ir/support/ProgramName.h"
#include "passes/training/Analysis.h"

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

class ProgramLowering {
public:
  ProgramLowering(const Graph &graph, GraphStrides graphStrides, Store &store)
      : graph(graph), strides(std::move(graphStrides)), roles(assignRoles(graph, strides)), store(store),
        isBackward(findBackwardNodes(graph)) {}

  void addTo(std::vector<plan::Program> &programs, bool overlaps) {
    // Steps cannot move without the risk of throwing, so a vector that grew would copy them all.
    steps.reserve(graph.nodes.size());
    for (const FusedKernel &fused : fuse(graph, strides, roles, store.sizes))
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
    bool isForward = programKindOf(graph.name) == ProgramName::Forward;
    for (const GraphOutput &output : graph.outputs)
      (isForward && isGradientName(output.name) ? backward : program)
          .outputs.push_back({signatureOf(output.name, output.value->type), asHeld(output.value)});

    auto inOrder = [&](std::vector<PendingStep> pending) {
      return commitAssignments(schedule(std::move(pending), program.arena, overlaps),
                               [&](BufferId variable) { return store.localElementCount(variable); });
    };
    program.steps = inOrder(std::move(steps));
    if (isForward) {
      backward.name = backwardProgramOf(graph.name);
      backward.steps = inOrder(std::move(backwardSteps));
    }
    programs.push_back(std::move(program));
    if (isForward)
      programs.push_back(std::move(backward));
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

  /// For values that `assignStrides` made dense.
  AxisOrder orderOf(Value value) {
    return denseOrderOf(value, strides[value], store.sizes).value_or(AxisOrder());
  }
  plan::Distributed asHeld(Value value) {
    return distribute(buffers.of(value), value->type, orderOf(value), Layout::of(value->type, value->group));
  }

  /// `read` are the values that the step loads.
  PendingStep &addStep(const Node &node, llvm::StringRef what, decltype(plan::Step::work) work,
                       llvm::ArrayRef<Value> read) {
    const std::string &place = node.origin->module.empty() ? node.origin->place : node.origin->module;
    PendingStep &pending =
        (isBackward[node.id] ? backwardSteps : steps)
            .emplace_back(PendingStep{
                {(place + ": " + what).str(), sortedDevices(node.group), std::move(work)}, node.id});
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
    PendingStep &pending =
        addStep(first, first.op->name, std::move(kernel),
                llvm::map_to_vector(builder.reads(), std::mem_fn(&KernelBuilder::Read::value)));
    pending.position = fused.position;
    for (const FusedKernel::Member &member : fused.members)
      if (member.node->is(ops::assign))
        pending.assignments.push_back({buffers.of(member.node), store.variable(member.node->symbol())});
  }

  void addLibraryCall(const Node &last, const LibraryCall &library) {
    LibraryStep step = lowerLibraryCall(last, library, buffers);
    addStep(*library.call, library.call->op->name, std::move(step.work), step.read).position = last.id;
  }

  void addCollective(const Node &node) {
    Layout from = sourceLayout(node), to = targetLayout(node);
    plan::CollectiveKind kind = collectiveFor(from, to);
    auto [conversion, lines] = lowerConversion(node.type, orderOf(&node), from, to, store.sizes);
    conversion.from.buffer = buffers.of(node.inputs[0]);
    conversion.to.buffer = buffers.of(&node);
    PendingStep &pending =
        addStep(node, nameOf(kind), plan::Collective{kind, node.attributes.has("parameters"), {conversion}},
                node.inputs);
    pending.step.devices = sortedDevices(from.group, to.group);
    pending.lines = std::move(lines);
    if (node.attributes.has("pack"))
      pending.pack = node.attributes.integer("pack");
  }

  void addInput(const Node &node) {
    std::vector<plan::Input> &inputs = (isBackward[node.id] ? backward : program).inputs;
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
  NodeRoles roles;
  Store &store;
  std::vector<bool> isBackward;
  std::vector<PendingStep> steps, backwardSteps;
  /// All buffers are in the arena of the first.
  plan::Program program{.name = graph.name}, backward;
  ValueBuffers buffers{graph, strides, store, program.arena};
};

} // namespace

void lowerGraph(const Graph &graph, GraphStrides strides, Store &store, bool overlaps,
                std::vector<plan::Program> &programs) {
  ProgramLowering(graph, std::move(strides), store).addTo(programs, overlaps);
}

} // namespace allot
