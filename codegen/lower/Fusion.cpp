#include "codegen/lower/Fusion.h"

#include "codegen/lower/Ordering.h"
#include "ir/graph/Builder.h"
#include "ir/graph/Ops.h"

#include <llvm/ADT/SmallVectorExtras.h>

namespace allot {
namespace {

/// Bounds that keep a kernel within the registers and the prefetchers, and quick to compile.
constexpr size_t maxInstructions = 320, maxMembers = 28;
/// Up to this many elements, a launch costs more than the work, so unrelated kernels of one shape share it.
constexpr int64_t maxTinySpace = 4096;
/// A kernel passes over a row again after reducing it only if the row stays in cache.
constexpr int64_t maxRevisitedRow = 1 << 16;

template <class T> llvm::SmallVector<T, 4> pick(llvm::ArrayRef<T> all, llvm::ArrayRef<int64_t> positions) {
  return llvm::map_to_vector<4>(positions, [&](int64_t position) { return all[position]; });
}

/// Whether the node writes its result piece by piece, and so shares no kernel.
bool scatters(const Node &node) { return node.op->kind == OpKind::Scatter || scatterAssignedBy(node); }

Ints keptAxes(const FusedKernel &fused) {
  return axesOf(static_cast<int>(fused.space.size()), fused.reducedAxes);
}

/// For finding out what a root loads, before there are buffers.
class ProbeSurroundings final : public FusedSurroundings {
public:
  using FusedSurroundings::FusedSurroundings;
  plan::BufferId bufferOf(Value base) override { return {plan::Space::Arena, base->id}; }
  plan::BufferId tableOf(const Literal &) override { return {plan::Space::Store, tableCount++}; }

private:
  int tableCount = 0;
};

/// A root as a kernel of its own, and what that would load.
struct Candidate {
  struct Load {
    Value base;
    /// The axis of the root's space that indexes each axis of `base`; empty if it is read in any other way.
    std::optional<Ints> axes;
  };

  FusedKernel alone;
  std::vector<Load> loads;
  size_t instructionCount = 0;

  const Node &node() const { return *alone.members[0].node; }
  bool reduces() const { return !alone.reducedAxes.empty(); }
};

FusedKernel kernelOfOne(const Node &node) {
  FusedKernel fused{.members = {{.node = &node, .isStored = true}},
                    .space = withoutOnes(node.type.shape),
                    .position = node.id};
  if (node.op->kind != OpKind::Reduction)
    return fused;
  fused.space.clear();
  for (auto [axis, dim] : llvm::enumerate(node.inputType(0).shape)) {
    if (dim.isOne())
      continue;
    if (llvm::is_contained(node.attributes.ints("axes"), static_cast<int64_t>(axis)))
      fused.reducedAxes.push_back(std::ssize(fused.space));
    fused.space.push_back(dim);
  }
  fused.members[0].coversAll = fused.reducedAxes.empty();
  return fused;
}

class Fuser {
public:
  Fuser(const Graph &graph, const GraphStrides &strides, const NodeRoles &roles,
        llvm::ArrayRef<int> partitions, SizeTable &sizes)
      : graph(graph), strides(strides), roles(roles), sizes(sizes), partitions(partitions),
        kernelOf(graph.nodes.size(), -1), memberOf(graph.nodes.size()), lastReader(graph.nodes.size(), -1) {}

  std::vector<FusedKernel> run() {
    for (const auto &node : graph.nodes) {
      if (roles[node.get()] == NodeRole::Root) {
        add(probe(*node));
      } else if (roles[node.get()] == NodeRole::External) {
        Value writer = roles.writers[node->id];
        const LibraryCall &library = roles.calls[writer ? writer->id : node->id];
        if (library.call)
          llvm::for_each(library.operands(), [&](Value operand) { noteReadOutsideKernels(operand); });
        else
          llvm::for_each(node->inputs, [&](Value input) { noteReadOutsideKernels(input); });
      }
    }
    return std::move(kernels);
  }

private:
  struct State {
    /// Whether another step has read from it, after which it cannot move later.
    bool isRead = false;
    bool hasWindow = false;
    size_t instructionCount = 0;
  };

  Candidate probe(const Node &node) {
    Candidate candidate{kernelOfOne(node)};
    ProbeSurroundings surroundings(candidate.alone, roles);
    KernelBuilder builder(surroundings, strides, sizes, node.group);
    buildKernel(candidate.alone, builder);
    candidate.instructionCount = builder.instructionCount();
    // The kept axes have the first loops, and the reduced ones the next.
    Ints axisOfLoop = keptAxes(candidate.alone);
    llvm::append_range(axisOfLoop, candidate.alone.reducedAxes);
    for (const KernelBuilder::Read &read : builder.reads()) {
      Candidate::Load &load = candidate.loads.emplace_back(Candidate::Load{strides[read.value].base});
      if (load.base == read.value &&
          llvm::all_of(read.loops, [&](int loop) { return loop >= 0 && loop < std::ssize(axisOfLoop); }))
        load.axes = llvm::map_to_vector<4>(read.loops, [&](int loop) { return axisOfLoop[loop]; });
      // As loads at no known point, these keep it out of their kernels, and after them.
      for (Value awaited : awaitedBy(read.value, strides))
        candidate.loads.push_back({awaited});
    }
    return candidate;
  }

  FusedKernel::Member &member(Value node) { return kernels[kernelOf[node->id]].members[memberOf[node->id]]; }

  /// `reader` is a kernel, or -1 for another step.
  void noteRead(Value base, int reader) {
    int owner = kernelOf[base->id];
    if (owner >= 0 && owner != reader)
      states[owner].isRead = member(base).isStored = true;
  }

  void noteReadOutsideKernels(Value value) {
    noteRead(strides[value].base, -1);
    for (Value awaited : awaitedBy(value, strides))
      noteRead(awaited, -1);
  }

  int availableAt(Value base) const {
    if (kernelOf[base->id] >= 0)
      return kernels[kernelOf[base->id]].position;
    return base->inputs.empty() ? -1 : base->id;
  }

  bool canRunAtKernel(const Candidate &candidate, int index) const {
    return llvm::all_of(candidate.loads, [&](const Candidate::Load &load) {
      return availableAt(load.base) <= kernels[index].position;
    });
  }

  /// Whether the candidate's space is the kernel's whole space, its kept axes, or neither (empty).
  std::optional<bool> spansAll(const Candidate &candidate, int index) const {
    const FusedKernel &kernel = kernels[index];
    bool isWindow = candidate.node().op->kind == OpKind::Window;
    if (candidate.alone.space == kernel.space) {
      bool fits =
          kernel.reducedAxes.empty()
              ? !candidate.reduces() || !states[index].hasWindow
              : !isWindow && (!candidate.reduces() || candidate.alone.reducedAxes == kernel.reducedAxes);
      return fits ? std::optional(true) : std::nullopt;
    }
    bool isRow = !candidate.reduces() && !isWindow &&
                 candidate.alone.space == pick<Dim>(kernel.space, keptAxes(kernel));
    return isRow ? std::optional(false) : std::nullopt;
  }

  /// Each member must be read at the point where the kernel has it.
  bool readsInStep(const Candidate &candidate, int index, bool isOverAll) {
    const FusedKernel &kernel = kernels[index];
    Ints everyAxis = axesOf(static_cast<int>(candidate.alone.space.size()));
    Extent rowLength = elementCount(pick<Dim>(kernel.space, kernel.reducedAxes));
    return llvm::all_of(candidate.loads, [&](const Candidate::Load &load) {
      if (kernelOf[load.base->id] != index)
        return true;
      if (!load.axes || candidate.node().op->kind == OpKind::Window)
        return false;
      if (member(load.base).coversAll || !isOverAll)
        return member(load.base).coversAll == isOverAll && *load.axes == everyAxis;
      return *load.axes == keptAxes(kernel) && !rowLength.hasBatch() && rowLength.at(1) <= maxRevisitedRow;
    });
  }

  /// An update that ran before another kernel reads the old value could not be in place, and would need a
  /// copy.
  bool precedesReaderOfAssigned(const Candidate &candidate, int index) const {
    const Node &node = candidate.node();
    return node.is(ops::assign) && llvm::any_of(variableReaders.lookup(node.symbol()), [&](int reader) {
             return kernels[reader].position > kernels[index].position;
           });
  }

  bool tryToJoin(const Candidate &candidate, int index) {
    FusedKernel &kernel = kernels[index];
    const Node &first = *kernel.members[0].node;
    if (first.group != candidate.node().group || scatters(first) ||
        partitions[first.id] != partitions[candidate.node().id] || kernel.members.size() >= maxMembers ||
        states[index].instructionCount + candidate.instructionCount > maxInstructions)
      return false;
    std::optional<bool> isOverAll = spansAll(candidate, index);
    bool canStay = canRunAtKernel(candidate, index);
    if (!isOverAll || !readsInStep(candidate, index, *isOverAll) || (!canStay && states[index].isRead))
      return false;
    if (canStay && precedesReaderOfAssigned(candidate, index))
      return false;
    if (!canStay)
      kernel.position = candidate.node().id;
    if (candidate.reduces())
      kernel.reducedAxes = candidate.alone.reducedAxes;
    kernel.members.push_back({.node = &candidate.node(), .coversAll = *isOverAll && !candidate.reduces()});
    return true;
  }

  /// Producers, latest first; then siblings; then a tiny kernel that nothing waits for.
  int findKernelFor(const Candidate &candidate) {
    if (scatters(candidate.node()))
      return -1;
    llvm::SmallVector<int> options;
    for (const Candidate::Load &load : candidate.loads)
      if (kernelOf[load.base->id] >= 0)
        options.push_back(kernelOf[load.base->id]);
    llvm::stable_sort(options, [&](int a, int b) { return kernels[a].position > kernels[b].position; });
    for (const Candidate::Load &load : candidate.loads)
      if (lastReader[load.base->id] >= 0 && isLarge(load, candidate))
        options.push_back(lastReader[load.base->id]);
    if (std::optional<std::string> key = tinyKeyOf(candidate))
      if (auto tiny = lastTiny.find(*key); tiny != lastTiny.end() && !states[tiny->second].isRead)
        options.push_back(tiny->second);
    const int *joined = llvm::find_if(options, [&](int index) { return tryToJoin(candidate, index); });
    return joined == options.end() ? -1 : *joined;
  }

  /// The same for tiny candidates that could share a kernel: elementwise ones, or totals such as the squared
  /// norms of gradients.
  static std::optional<std::string> tinyKeyOf(const Candidate &candidate) {
    Extent size = elementCount(candidate.alone.space);
    OpKind kind = candidate.node().op->kind;
    bool isTotal = candidate.reduces() && candidate.node().type.rank() == 0;
    if (!size.isStatic() || size.scale > maxTinySpace ||
        (kind != OpKind::Map && kind != OpKind::Access && !isTotal))
      return std::nullopt;
    return shapeText(candidate.alone.space) + candidate.node().group.str() + (isTotal ? " total" : "");
  }

  /// Whether a load is worth sharing: one of a broadcast operand is not.
  static bool isLarge(const Candidate::Load &load, const Candidate &candidate) {
    return !load.axes || load.axes->size() == candidate.alone.space.size();
  }

  void add(const Candidate &candidate) {
    const Node &node = candidate.node();
    int index = findKernelFor(candidate);
    if (index < 0) {
      index = static_cast<int>(kernels.size());
      kernels.push_back(candidate.alone);
      states.emplace_back();
      if (std::optional<std::string> key = tinyKeyOf(candidate))
        lastTiny[*key] = index;
    }
    kernelOf[node.id] = index;
    memberOf[node.id] = kernels[index].members.size() - 1;
    member(&node).isStored = strides.mustStore[node.id] || node.op->hasEffect;
    states[index].hasWindow |= node.op->kind == OpKind::Window;
    states[index].instructionCount += candidate.instructionCount;
    for (const Candidate::Load &load : candidate.loads) {
      noteRead(load.base, index);
      if (load.base->is(ops::read))
        variableReaders[load.base->symbol()].push_back(index);
      if (isLarge(load, candidate))
        lastReader[load.base->id] = index;
    }
  }

  const Graph &graph;
  const GraphStrides &strides;
  const NodeRoles &roles;
  SizeTable &sizes;
  llvm::ArrayRef<int> partitions;
  std::vector<FusedKernel> kernels;
  std::vector<State> states;
  llvm::StringMap<int> lastTiny;
  /// By variable, the kernels that load it.
  llvm::StringMap<llvm::SmallVector<int>> variableReaders;
  // By node.
  std::vector<int> kernelOf;
  std::vector<size_t> memberOf;
  std::vector<int> lastReader;
};

} // namespace

bool FusedSurroundings::isComputed(Value value) const {
  return roles[value] == NodeRole::Inline ||
         llvm::any_of(fused.members, [&](const FusedKernel::Member &member) { return member.node == value; });
}

void buildKernel(const FusedKernel &fused, KernelBuilder &builder) {
  const Node &first = *fused.members[0].node;
  if (first.op->kind == OpKind::Scatter)
    return builder.write(first);
  if (Value scatter = scatterAssignedBy(first))
    return builder.writeOnto(first.inputs[0]->inputs[0], *scatter, first);
  KernelIndex kept = builder.parallelLoops(pick<Dim>(fused.space, keptAxes(fused)));
  KernelIndex inner = builder.innerLoops(pick<Dim>(fused.space, fused.reducedAxes));
  KernelIndex all = kept;
  for (auto [axis, variable] : llvm::zip(fused.reducedAxes, inner))
    all.insert(all.begin() + axis, variable);
  for (const FusedKernel::Member &member : fused.members)
    if (member.isStored)
      builder.storeResult(*member.node, member.coversAll ? inner : KernelIndex(),
                          member.coversAll ? all : kept);
}

std::vector<FusedKernel> fuse(const Graph &graph, const GraphStrides &strides, const NodeRoles &roles,
                              llvm::ArrayRef<int> partitions, SizeTable &sizes) {
  return Fuser(graph, strides, roles, partitions, sizes).run();
}

} // namespace allot
