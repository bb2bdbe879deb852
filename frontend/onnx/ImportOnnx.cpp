#include "frontend/ModelFile.h"
#include "frontend/onnx/GraphLowering.h"

#include <llvm/ADT/StringSet.h>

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

llvm::Expected<std::vector<DeclaredInput>> declareInputs(const FileRequest &request, const OnnxFile &file,
                                                         const Initializers &initializers) {
  std::vector<DeclaredInput> inputs;
  for (const onnx::ValueInfoProto &value : file.graph().input())
    if (!initializers.contains(value.name())) {
      ALLOT_ASSIGN(inputs.emplace_back(), declare(value, request.path));
    }
  std::string batch = findBatchSymbol(inputs, request.options);
  for (DeclaredInput &input : inputs)
    for (DeclaredDim &dim : input.shape)
      if (dim.kind == DeclaredDim::Symbol && dim.symbol == batch)
        dim.kind = DeclaredDim::Batch;
  return inputs;
}

llvm::Error addOutputs(const FileRequest &request, GraphLowering &lowering, Graph &graph) {
  Builder &b = lowering.builder();
  auto add = [&](const std::string &name) {
    b.setOrigin({request.path, "output '" + name + "'"});
    const Binding *binding = lowering.find(name);
    if (binding && binding->tensor)
      graph.outputs.push_back({name, binding->tensor});
    return binding && binding->tensor;
  };
  for (const onnx::ValueInfoProto &output : lowering.file().graph().output())
    if (!add(output.name()))
      b.fail("is not a tensor that the model computes", "export the model again, returning only tensors");
  llvm::for_each(request.wanted, add);
  return b.takeError();
}

} // namespace

llvm::Expected<ImportedFile> importOnnx(const FileRequest &request) {
  ALLOT_ASSIGN(OnnxFile file, OnnxFile::load(request.path));
  if (file.graph().output().empty())
    return userError(request.path, "the model has no outputs", "export it again, returning a tensor");
  ImportedFile imported{.outputCount = static_cast<size_t>(file.graph().output_size())};
  ALLOT_ASSIGN(Initializers initializers, Initializers::read(file, imported.module));
  ALLOT_ASSIGN(std::vector<DeclaredInput> inputs, declareInputs(request, file, initializers));
  ALLOT_ASSIGN(std::vector<TensorType> types, resolveInputs(request, inputs));
  ModulePaths modules = findModulePaths(file.graph(), initializers);

  for (llvm::StringRef program : {trainProgram, inferProgram}) {
    Graph graph{.name = program.str()};
    GraphLowering lowering(file, initializers, modules, graph);
    for (auto [input, type] : llvm::zip(inputs, types)) {
      lowering.builder().setOrigin(input.origin);
      lowering.bind(input.name, {lowering.builder().input(input.name, type)});
    }
    ALLOT_TRY(lowering.lowerAll());
    ALLOT_TRY(addOutputs(request, lowering, graph));
    imported.module.graphs.push_back(std::move(graph));
  }
  return imported;
}

} // namespace allot::frontend
