#include "frontend/onnx/DeclaredInputs.h"

namespace allot::frontend {
namespace {

bool namesTheBatch(llvm::StringRef symbol) {
  static const llvm::StringSet<> names = {"batch", "batch_size", "batchsize", "batch_dim", "n", "b", "bs"};
  return names.contains(symbol.lower());
}

/// Converters name each unknown dimension afresh, so such a name says nothing.
bool isUnnamed(llvm::StringRef symbol) {
  return symbol.empty() || symbol == "?" || symbol.starts_with("unk__");
}

llvm::Expected<DeclaredInput> declare(const onnx::ValueInfoProto &value, const std::string &path) {
  DeclaredInput input{value.name(), {path, "input '" + value.name() + "'"}};
  const onnx::TypeProto::Tensor &type = value.type().tensor_type();
  if (!type.has_shape())
    return nodeError(input.origin, "is not a tensor of known rank",
                     "export the model with shapes on its inputs");
  ALLOT_ASSIGN(input.element, elementTypeOf(type.elem_type(), input.origin));
  for (const onnx::TensorShapeProto::Dimension &dim : type.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0)
      input.shape.push_back({DeclaredDim::Fixed, dim.dim_value()});
    else if (!isUnnamed(dim.dim_param()))
      input.shape.push_back({.kind = DeclaredDim::Symbol, .symbol = dim.dim_param()});
    else if (input.shape.empty())
      input.shape.push_back({DeclaredDim::Batch});
    else
      input.shape.push_back({.kind = DeclaredDim::Symbol,
                             .symbol = joinPath(value.name(), std::to_string(input.shape.size()))});
  }
  return input;
}

/// Empty if no named dimension is the batch.
std::string findBatchSymbol(llvm::ArrayRef<DeclaredInput> inputs, const ImportOptions &options) {
  std::string named;
  for (const DeclaredInput &input : inputs)
    for (const DeclaredDim &dim : input.shape) {
      bool isLonger = dim.symbol.size() > named.size(); // "batch" is surer than "N".
      if (namesTheBatch(dim.symbol) && isLonger)
        named = dim.symbol;
    }
  if (!named.empty() || inputs.empty() || inputs[0].shape.empty())
    return named;
  const std::string &leading = inputs[0].shape[0].symbol;
  return options.dims.contains(leading) ? "" : leading;
}

} // namespace

llvm::Expected<std::vector<DeclaredInput>> declareInputs(const FileRequest &request, const OnnxFile &file,
                                                         const Initializers &initializers) {
  std::vector<DeclaredInput> inputs;
  llvm::StringSet<> names;
  for (const onnx::ValueInfoProto &value : file.graph().input()) {
    if (initializers.contains(value.name()))
      continue;
    ALLOT_ASSIGN(inputs.emplace_back(), declare(value, request.path));
    if (!names.insert(value.name()).second)
      return nodeError(inputs.back().origin, "the name is used twice", "give each input a name of its own");
  }
  std::string batch = findBatchSymbol(inputs, request.options);
  for (DeclaredInput &input : inputs)
    for (DeclaredDim &dim : input.shape)
      if (dim.kind == DeclaredDim::Symbol && dim.symbol == batch)
        dim.kind = DeclaredDim::Batch;
  return inputs;
}

} // namespace allot::frontend
