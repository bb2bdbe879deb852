#pragma once

#include "codegen/lower/AssignStrides.h"
#include "codegen/lower/Store.h"

namespace allot {

/// The buffers that hold a graph's values. One in the arena is added when it is first asked for.
class ValueBuffers {
public:
  ValueBuffers(const Graph &graph, const GraphStrides &strides, Store &store, plan::Program &program)
      : strides(strides), store(store), program(program), buffers(graph.nodes.size()) {}

  plan::BufferId of(Value value);
  plan::BufferId ofResult(const Node &node, size_t index, const TensorType &type);
  plan::View viewOf(Value value);

  const GraphStrides &strides;
  Store &store;

private:
  plan::Program &program;
  /// By node, and then by result.
  std::vector<llvm::SmallVector<std::optional<plan::BufferId>, 1>> buffers;
};

} // namespace allot
