#pragma once

#include "frontend/Summary.h"
#include "frontend/onnx/Operators.h"
#include "frontend/onnx/SymbolicScalar.h"
#include "frontend/rebatch/AxisAnnotations.h"

namespace onnx {
class AttributeProto;
class NodeProto;
} // namespace onnx

namespace allot::frontend {

class GraphLowering;

/// What a name stands for: a tensor, or else a sequence of them.
struct Binding {
  Value tensor = nullptr;
  std::vector<Value> sequence;
};

/// A node as its lowering rule sees it. It fits its schema at the model's opset, so required inputs and
/// attributes are present, and attributes have the right types. The types of inputs are unchecked.
class OnnxNode {
public:
  OnnxNode(GraphLowering &graph, const onnx::NodeProto &proto, std::vector<Binding> inputs)
      : graph(graph), proto(proto), operands(std::move(inputs)) {}

  const onnx::NodeProto &source() const { return proto; }
  int opset() const;
  /// Whether this is the training graph.
  bool training() const;
  llvm::Error fail(const llvm::Twine &problem, const llvm::Twine &remedy) const;

  /// Null for an absent one.
  Value input(size_t index) const { return index < operands.size() ? operands[index].tensor : nullptr; }
  /// Of a variadic operator.
  llvm::Expected<std::vector<Value>> inputs() const;
  llvm::ArrayRef<Value> inputSequence() const { return operands[0].sequence; }
  const std::vector<Binding> &bindings() const { return operands; }

  size_t outputCount() const;
  bool hasOutput(size_t index) const;
  void setOutput(size_t index, Binding binding);

  // Attributes.
  bool has(llvm::StringRef name) const { return attribute(name) != nullptr; }
  int64_t integer(llvm::StringRef name, int64_t otherwise = 0) const;
  bool flag(llvm::StringRef name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  double real(llvm::StringRef name, double otherwise = 0) const;
  Ints ints(llvm::StringRef name, llvm::ArrayRef<int64_t> otherwise = {}) const;
  std::vector<float> reals(llvm::StringRef name) const;
  llvm::StringRef text(llvm::StringRef name) const;
  std::vector<std::string> texts(llvm::StringRef name) const;
  /// The position of a text attribute among `choices`; 0 if it is absent.
  llvm::Expected<int> choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices) const;
  llvm::Expected<ElementType> elementType(llvm::StringRef name) const;
  /// A constant that holds a tensor attribute.
  llvm::Expected<Value> tensor(llvm::StringRef name) const;

  /// Counts a negative axis from the end, and checks it against `rank`.
  llvm::Expected<int64_t> axis(int64_t value, int64_t rank) const;
  /// The `axis` attribute, against the rank of the first input.
  llvm::Expected<int64_t> axisAttribute(int64_t otherwise) const;
  /// Distinct, in their given order.
  llvm::Expected<Ints> axes(llvm::ArrayRef<int64_t> values, int64_t rank) const;

  // Values known at import. Those of an absent input are empty.
  /// Null if they are not known.
  const std::vector<SymbolicScalar> *known(Value value) const;
  /// The one value of a tensor whose elements are known and equal.
  std::optional<double> knownScalar(Value value) const;
  llvm::Expected<std::vector<SymbolicScalar>> numbers(size_t index) const;
  /// From the input, or else from the attribute that older opsets have in its place.
  llvm::Expected<std::vector<Extent>> extents(size_t index, llvm::StringRef name = {}) const;
  /// As `extents`, but the same in every run.
  llvm::Expected<Ints> integers(size_t index, llvm::StringRef name = {}) const;
  /// An input with exactly one element, the same in every run.
  llvm::Expected<Scalar> scalar(size_t index) const;

  AxisAnnotations &annotations() const;
  /// Counts the node among those that were exported in training mode, or those that were not.
  void countMode(ModelSummary::Modes ModelSummary::*kind, bool isTrainingMode) const;
  int64_t newRandomStream();
  /// Makes `value` the new value of the statistic that is the given input.
  void updateStatistic(size_t index, Value value);
  /// Lowers the subgraph in an attribute in place, and gives its outputs.
  llvm::Expected<std::vector<Binding>> inlineSubgraph(llvm::StringRef name,
                                                      llvm::ArrayRef<Binding> arguments = {});

private:
  const onnx::AttributeProto *attribute(llvm::StringRef name) const;
  llvm::Error failInput(size_t index, const llvm::Twine &problem, const llvm::Twine &remedy) const;

  GraphLowering &graph;
  const onnx::NodeProto &proto;
  std::vector<Binding> operands;
};

} // namespace allot::frontend
