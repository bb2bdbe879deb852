#pragma once

#include "codegen/lower/KernelBuilder.h"
#include "codegen/lower/NodeRoles.h"

namespace allot {

/// The roots that one kernel computes. They share an index space: each covers all of it, or only the axes
/// that the kernel's reductions keep.
struct FusedKernel {
  struct Member {
    Value node = nullptr;
    bool coversAll = true;
    /// Whether anything outside the kernel needs it.
    bool isStored = false;
  };

  std::vector<Member> members;
  /// Without axes of extent 1.
  Shape space;
  /// The axes of `space` that are inner loops.
  Ints reducedAxes;
  /// The id of the node at whose place in the graph it can run.
  int position = 0;
};

/// Groups the roots into kernels: a root joins a kernel that it reads from, or that reads what it reads, if
/// their index spaces line up and the order of the graph allows it. Nodes in different `partitions`, which go
/// by `Node::id`, never share one.
std::vector<FusedKernel> fuse(const Graph &graph, const GraphStrides &strides, const NodeRoles &roles,
                              llvm::ArrayRef<int> partitions, SizeTable &sizes);

/// Surroundings in which the members of one kernel, and inline nodes, are computed.
class FusedSurroundings : public KernelSurroundings {
public:
  FusedSurroundings(const FusedKernel &fused, const NodeRoles &roles) : fused(fused), roles(roles) {}
  bool isComputed(Value value) const override;

private:
  const FusedKernel &fused;
  const NodeRoles &roles;
};

/// Adds the loops and the stored members of `fused` to an empty builder.
void buildKernel(const FusedKernel &fused, KernelBuilder &builder);

} // namespace allot
