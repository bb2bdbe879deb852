#include "frontend/onnx/OnnxNode.h"

#include "frontend/onnx/GraphLowering.h"
#include "ir/graph/Lengths.h"
#include "ir/graph/Ops.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {

int OnnxNode::opset() const { return graph.file().opset(); }
bool OnnxNode::training() const { return graph.training(); }

llvm::Error OnnxNode::fail(const llvm::Twine &problem, const llvm::Twine &remedy) const {
  Builder &b = graph.builder();
  b.fail(problem, remedy);
  return b.takeError();
}

llvm::Error OnnxNode::failInput(size_t index, const llvm::Twine &problem, const llvm::Twine &remedy) const {
  return fail("input '" + proto.input(static_cast<int>(index)) + "' " + problem, remedy);
}

llvm::Expected<std::vector<Value>> OnnxNode::inputs() const {
  std::vector<Value> values;
  for (const Binding &operand : operands) {
    if (!operand.tensor)
      return fail("one of its inputs has no name", "remove that input");
    values.push_back(operand.tensor);
  }
  return values;
}

size_t OnnxNode::outputCount() const { return proto.output_size(); }

bool OnnxNode::hasOutput(size_t index) const {
  return index < outputCount() && !proto.output(static_cast<int>(index)).empty();
}

void OnnxNode::setOutput(size_t index, Binding binding) {
  if (hasOutput(index))
    graph.bind(proto.output(static_cast<int>(index)), std::move(binding));
}

const onnx::AttributeProto *OnnxNode::attribute(llvm::StringRef name) const {
  return attributeOf(proto, name);
}

int64_t OnnxNode::integer(llvm::StringRef name, int64_t otherwise) const {
  return has(name) ? attribute(name)->i() : otherwise;
}

double OnnxNode::real(llvm::StringRef name, double otherwise) const {
  return has(name) ? attribute(name)->f() : otherwise;
}

Ints OnnxNode::ints(llvm::StringRef name, llvm::ArrayRef<int64_t> otherwise) const {
  const onnx::AttributeProto *found = attribute(name);
  return found ? Ints(found->ints().begin(), found->ints().end()) : Ints(otherwise);
}

std::vector<float> OnnxNode::reals(llvm::StringRef name) const {
  const onnx::AttributeProto *found = attribute(name);
  return found ? std::vector(found->floats().begin(), found->floats().end()) : std::vector<float>();
}

llvm::StringRef OnnxNode::text(llvm::StringRef name) const {
  return has(name) ? llvm::StringRef(attribute(name)->s()) : "";
}

std::vector<std::string> OnnxNode::texts(llvm::StringRef name) const {
  const onnx::AttributeProto *found = attribute(name);
  return found ? std::vector(found->strings().begin(), found->strings().end()) : std::vector<std::string>();
}

llvm::Expected<int> OnnxNode::choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices) const {
  const llvm::StringRef *found = text(name).empty() ? choices.begin() : llvm::find(choices, text(name));
  if (found == choices.end())
    return fail(name + " '" + text(name) + "' is not supported", "use one of " + llvm::join(choices, ", "));
  return static_cast<int>(found - choices.begin());
}

llvm::Expected<ElementType> OnnxNode::elementType(llvm::StringRef name) const {
  return elementTypeOf(integer(name), graph.builder().origin());
}

llvm::Expected<Value> OnnxNode::tensor(llvm::StringRef name) const {
  return graph.constant(attribute(name)->t());
}

llvm::Expected<int64_t> OnnxNode::axis(int64_t value, int64_t rank) const {
  if (value < -rank || value >= rank)
    return fail("axis " + llvm::Twine(value) + " is out of range for " + llvm::Twine(rank) + " dimensions",
                "correct the axis, or the shape of the input");
  return value < 0 ? value + rank : value;
}

llvm::Expected<int64_t> OnnxNode::axisAttribute(int64_t otherwise) const {
  return axis(integer("axis", otherwise), input(0)->type.rank());
}

llvm::Expected<Ints> OnnxNode::axes(llvm::ArrayRef<int64_t> values, int64_t rank) const {
  Ints result;
  for (int64_t value : values) {
    ALLOT_ASSIGN(int64_t own, axis(value, rank));
    if (llvm::is_contained(result, own))
      return fail("axis " + llvm::Twine(own) + " is listed twice", "list each axis once");
    result.push_back(own);
  }
  return result;
}

const std::vector<SymbolicScalar> *OnnxNode::known(Value value) const {
  return graph.folder().elementsOf(value);
}

std::optional<double> OnnxNode::knownScalar(Value value) const {
  std::optional<Scalar> splat = graph.builder().failed() ? std::nullopt : ops::splatValue(value);
  return splat ? std::optional(splat->toReal()) : std::nullopt;
}

llvm::Expected<std::vector<SymbolicScalar>> OnnxNode::numbers(size_t index) const {
  if (!input(index))
    return std::vector<SymbolicScalar>();
  if (const std::vector<SymbolicScalar> *elements = known(input(index)))
    return *elements;
  if (!namedLengthsOf(graph.lowered()).empty())
    return failInput(index,
                     "must be known when the model is imported, as one formula over the ranges of --dim",
                     "narrow those ranges, so that no comparison of sizes changes within them, or give each "
                     "dimension one size; and compute it from constants and shapes alone");
  return failInput(index, "must be known when the model is imported",
                   "compute it from constants and shapes alone, or from an input that --set INPUT=VALUE "
                   "fixes; a size may be a multiple of the batch, but "
                   "not such as batch + 1");
}

llvm::Expected<std::vector<Extent>> OnnxNode::extents(size_t index, llvm::StringRef name) const {
  if (!input(index)) {
    Ints values = ints(name);
    return std::vector<Extent>(values.begin(), values.end());
  }
  if (isFloat(input(index)->type.element))
    return failInput(index, "is " + input(index)->type.str(), "give it as integers");
  ALLOT_ASSIGN(std::vector<SymbolicScalar> elements, numbers(index));
  std::vector<Extent> values;
  llvm::transform(elements, std::back_inserter(values), std::mem_fn(&SymbolicScalar::extent));
  return values;
}

llvm::Expected<Ints> OnnxNode::integers(size_t index, llvm::StringRef name) const {
  ALLOT_ASSIGN(std::vector<Extent> elements, extents(index, name));
  Ints values;
  for (Extent extent : elements) {
    if (!extent.isStatic())
      return failInput(index, extent.hasBatch() ? "depends on the batch" : "depends on a length",
                       "make it a constant");
    values.push_back(extent.scale);
  }
  return values;
}

llvm::Expected<Scalar> OnnxNode::scalar(size_t index) const {
  ALLOT_ASSIGN(std::vector<SymbolicScalar> elements, numbers(index));
  if (elements.size() != 1 || !elements[0].isStatic())
    return failInput(index, "is not one fixed number", "make it a constant scalar");
  return elements[0].scale;
}

AxisAnnotations &OnnxNode::annotations() const { return graph.annotations(); }

void OnnxNode::countMode(ModelSummary::Modes ModelSummary::*kind, bool isTrainingMode) const {
  ModelSummary::Modes &counts = graph.modes().*kind;
  ++(isTrainingMode ? counts.training : counts.inference);
}

int64_t OnnxNode::newRandomStream() { return graph.newRandomStream(); }

void OnnxNode::updateStatistic(size_t index, Value value) {
  graph.updateStatistic(proto.input(static_cast<int>(index)), value);
}

llvm::Expected<std::vector<Binding>> OnnxNode::inlineSubgraph(llvm::StringRef name,
                                                              llvm::ArrayRef<Binding> arguments) {
  return graph.inlineSubgraph(attribute(name)->g(), arguments);
}

} // namespace allot::frontend
