#pragma once

#include "frontend/onnx/Number.h"
#include "ir/graph/Builder.h"

namespace allot::frontend {

/// Works out the small tensors of a growing graph that depend only on constants and shapes. It folds the
/// graph's ops and not ONNX's, so each operator is lowered one way, whether on shapes or on data.
class Folder {
public:
  explicit Folder(const Graph &graph) : graph(graph) {}

  /// In row-major order; null if they are not known. Valid until the next call.
  const std::vector<Number> *elementsOf(Value value);

  /// A constant in place of `value`, if its elements are known and free of the batch. It is a splat if they
  /// are all equal.
  Value simplify(Builder &b, Value value);

private:
  using Elements = std::optional<std::vector<Number>>;

  Elements fold(const Node &node) const;
  std::optional<Number> element(const Node &node, int64_t position, Ints index) const;
  std::optional<Number> reduced(const Node &node, llvm::ArrayRef<int64_t> index) const;
  Number at(Value value, llvm::ArrayRef<int64_t> index) const;
  llvm::ArrayRef<Number> known(Value value) const;

  const Graph &graph;
  /// By node id.
  std::vector<Elements> results;
};

} // namespace allot::frontend
