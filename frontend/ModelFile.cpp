#include "frontend/ModelFile.h"

#include "frontend/Dimensions.h"
#include "ir/graph/Verifier.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot::frontend {
namespace {

/// The sizes of one file's symbols. The batch is the symbol with no name.
using Bindings = std::map<std::string, Extent>;

std::string keyOf(const DeclaredDim &dim) { return dim.kind == DeclaredDim::Batch ? "" : dim.symbol; }

llvm::Error bindFed(const DeclaredInput &input, const TensorType &fed, Bindings &bound) {
  bool fits = fed.element == input.element && fed.shape.size() == input.shape.size();
  for (size_t axis = 0; fits && axis < input.shape.size(); ++axis) {
    const DeclaredDim &dim = input.shape[axis];
    Extent size = fed.shape[axis].size;
    fits = size == (dim.kind == DeclaredDim::Fixed ? Extent(dim.size)
                                                   : bound.try_emplace(keyOf(dim), size).first->second);
  }
  if (fits)
    return llvm::Error::success();
  return nodeError(input.origin, "takes " + declaredText(input) + ", but is fed " + fed.str(),
                   "wire the models otherwise with --connect A.OUTPUT=B.INPUT, or export them with matching "
                   "shapes and a symbolic batch");
}

void bindFromData(const DeclaredInput &input, const std::vector<int64_t> *shape, Bindings &bound) {
  if (!shape || shape->size() != input.shape.size())
    return;
  for (auto [dim, size] : llvm::zip(input.shape, *shape))
    if (dim.kind == DeclaredDim::Symbol)
      bound.try_emplace(dim.symbol, size);
}

llvm::Expected<TensorType> typeOf(const DeclaredInput &input, const Bindings &bound) {
  TensorType type{input.element, {}};
  for (const DeclaredDim &dim : input.shape) {
    auto found = bound.find(keyOf(dim));
    if (dim.kind != DeclaredDim::Fixed && found == bound.end())
      return nodeError(input.origin, "dimension '" + dim.symbol + "' has no size",
                       "set it with --dim " + dim.symbol + "=<size>");
    type.shape.emplace_back(dim.kind == DeclaredDim::Fixed ? Extent(dim.size) : found->second);
  }
  ALLOT_TRY(checkType(input.origin, type));
  return type;
}

} // namespace

std::string declaredText(const DeclaredInput &input) {
  std::vector<std::string> dims;
  for (const DeclaredDim &dim : input.shape)
    dims.push_back(dim.kind == DeclaredDim::Fixed   ? std::to_string(dim.size)
                   : dim.kind == DeclaredDim::Batch ? "B"
                                                    : dim.symbol);
  return llvm::formatv("{0}[{1:$[,]}]", nameOf(input.element), llvm::make_range(dims.begin(), dims.end()));
}

llvm::Expected<std::vector<TensorType>> resolveInputs(const FileRequest &request,
                                                      llvm::ArrayRef<DeclaredInput> inputs) {
  Bindings bound;
  for (auto [position, input] : llvm::enumerate(inputs)) {
    if (input.name.empty() || isControlInput(input.name))
      return nodeError(input.origin, "an input cannot have this name", "rename it");
    if (std::optional<TensorType> fed = request.fedType(position, input.name))
      ALLOT_TRY(bindFed(input, *fed, bound));
    for (const DeclaredDim &dim : input.shape)
      if (dim.kind == DeclaredDim::Symbol)
        request.symbols.insert(dim.symbol);
  }
  bound.try_emplace("", Extent::batch());
  ALLOT_ASSIGN(Bindings stated, extentsOfDimensions(request.options));
  bound.insert(stated.begin(), stated.end());
  // Exporters name a dimension that follows from others for its formula.
  for (const DeclaredInput &input : inputs)
    for (const DeclaredDim &dim : input.shape)
      if (std::optional<Extent> size = llvm::expectedToOptional(evaluateFormula(dim.symbol, stated));
          dim.kind == DeclaredDim::Symbol && size && size->lengths)
        bound.try_emplace(dim.symbol, *size);
  for (auto [position, input] : llvm::enumerate(inputs))
    if (!request.fedType(position, input.name))
      bindFromData(input, dataShapeOf(request.options, inputs, position), bound);

  std::vector<TensorType> types;
  for (const DeclaredInput &input : inputs) {
    ALLOT_ASSIGN(types.emplace_back(), typeOf(input, bound));
  }
  return types;
}

const std::vector<int64_t> *dataShapeOf(const ImportOptions &options, llvm::ArrayRef<DeclaredInput> inputs,
                                        size_t position) {
  auto hasOwn = [&](const DeclaredInput &input) { return options.dataShapes.contains(input.name); };
  auto found = options.dataShapes.find(inputs[position].name);
  if (found == options.dataShapes.end() && llvm::all_of(inputs.take_front(position), hasOwn))
    found = options.dataShapes.find("");
  return found == options.dataShapes.end() ? nullptr : &found->second;
}

llvm::Error loadOwnWeights(const ImportOptions &options, const std::string &path, Module &module) {
  if (!options.loadWeights)
    return internalError("nothing was given to read " + path + " with");
  return options.loadWeights(path, module.variables());
}

void checkGraphSize(Builder &b, const Graph &graph) {
  if (graph.nodes.size() > maxGraphNodes)
    b.fail("the model comes to more than " + llvm::Twine(maxGraphNodes) + " ops",
           "use fewer layers, or fewer steps of a loop");
}

std::vector<Value> dataInputs(const Graph &graph) {
  std::vector<Value> inputs = graph.inputs();
  std::erase_if(inputs, [](Value input) { return isControlInput(input->symbol()); });
  return inputs;
}

std::string joinPath(llvm::StringRef a, llvm::StringRef b) {
  return (a + (a.empty() || b.empty() ? "" : ".") + b).str();
}

} // namespace allot::frontend
