#pragma once

#include "codegen/lower/AssignStrides.h"
#include "ir/plan/Step.h"

namespace allot {

/// How a node of the graph turns up in the plan.
enum class NodeRole : uint8_t {
  /// Computed inside each kernel that needs it, or, for a view, read through strides.
  Inline,
  /// Computed once by a kernel, and stored if any other step needs it.
  Root,
  /// Filled by something else: the host, the store, a library or a collective.
  External,
  /// Always loaded, from its base: a barrier, or a reshape that merges axes.
  Alias,
  /// Makes no step: a check, or part of a library call's epilogue.
  Absorbed,
};

/// A library call, and the nodes after it that it also computes.
struct LibraryCall {
  Value call = nullptr;
  Value bias = nullptr;
  bool relu = false;
  // The rest is as in `plan::Matmul`.
  plan::Matmul::Gelu gelu = plan::Matmul::None;
  Value preActivation = nullptr, lhsSums = nullptr, rhsSums = nullptr;

  /// The values that it reads.
  llvm::SmallVector<Value, 3> operands() const;
};

/// By `Node::id`.
struct NodeRoles {
  std::vector<NodeRole> roles;
  /// Set for the last node of each library call.
  std::vector<LibraryCall> calls;
  /// For a value that a call writes beside its result, the last node of that call.
  std::vector<Value> writers;

  NodeRole operator[](Value value) const { return roles[value->id]; }
};

/// The `scatter_add` whose sum with a variable `node` assigns to that variable; null for any other node. One
/// kernel does it all, and where it can work in place it touches only the rows that are named.
Value scatterAssignedBy(const Node &node);

/// What a library call may take over.
struct EpilogueLimits {
  /// By node, the part of the program that it runs in. A call takes only nodes of its own.
  llvm::ArrayRef<int> parts;
  /// Whether it may have cuBLASLt's GELU and sums.
  bool isForGpu = false;
};

/// Decides what is stored, what is computed where it is used, and what library calls take over. The operands
/// that they gain join `mustStore`.
NodeRoles assignRoles(const Graph &graph, GraphStrides &strides, const EpilogueLimits &limits);

} // namespace allot
