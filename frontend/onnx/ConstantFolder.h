#pragma once

#include "frontend/onnx/SymbolicScalar.h"
#include "ir/graph/Builder.h"

namespace allot::frontend {

/// Evaluates the small tensors of a growing graph that depend only on constants and shapes. It folds the
/// graph's ops and not ONNX's, so each operator is lowered one way, whether on shapes or on data.
class ConstantFolder {
public:
  /// The default has room for any list of sizes, axes or split lengths.
  explicit ConstantFolder(const Graph &graph, int64_t maxElements = 1024)
      : graph(graph), maxElements(maxElements) {}

  /// In row-major order; null if they are not known. Valid until the next call.
  const std::vector<SymbolicScalar> *elementsOf(Value value);

  /// A constant in place of `value`, if its elements are known and the same in every run. It is a splat if
  /// they are all equal.
  Value simplify(Builder &b, Value value);

private:
  using Elements = std::optional<std::vector<SymbolicScalar>>;

  bool isSmall(const Node &node) const;
  Elements fold(const Node &node) const;
  std::optional<SymbolicScalar> element(const Node &node, int64_t position, Ints index) const;
  std::optional<SymbolicScalar> reduced(const Node &node, llvm::ArrayRef<int64_t> index) const;
  SymbolicScalar at(Value value, llvm::ArrayRef<int64_t> index) const;
  llvm::ArrayRef<SymbolicScalar> known(Value value) const;

  const Graph &graph;
  int64_t maxElements;
  int64_t heldElements = 0;
  /// By node id.
  std::vector<Elements> results;
  std::vector<bool> isDone;
};

} // namespace allot::frontend
