#include "frontend/ModelFile.h"
#include "frontend/layers/Initializer.h"
#include "frontend/layers/Network.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {
namespace {

llvm::Expected<DeclaredInput> declare(const Description &description, const layers::Input &input) {
  DeclaredInput declared{input.name(), description.originOf(input, "input", input.name())};
  std::optional<ElementType> element = parseElementType(input.type());
  if (!element)
    return nodeError(declared.origin, "there is no type '" + input.type() + "'", "use f32, i64 or i32");
  if (!input.shape().empty() && !input.dims().empty())
    return nodeError(declared.origin, "has both 'shape' and 'dims'", "keep one of them");
  declared.element = *element;
  if (input.dims().empty())
    declared.shape.push_back({DeclaredDim::Batch});
  for (int64_t size : input.shape())
    declared.shape.push_back({DeclaredDim::Fixed, size});
  for (const std::string &dim : input.dims()) {
    int64_t size = 0;
    if (dim.empty() || llvm::to_integer(dim, size, 10))
      declared.shape.push_back({DeclaredDim::Fixed, size});
    else
      declared.shape.push_back({dim == "batch" ? DeclaredDim::Batch : DeclaredDim::Symbol, 0, dim});
  }
  for (const DeclaredDim &dim : declared.shape)
    if (dim.kind == DeclaredDim::Fixed && dim.size < 1)
      return nodeError(declared.origin, "a size is below 1",
                       "'shape' lists the sizes after the batch, each 1 or more");
  return declared;
}

void addOutputs(const Description &description, const Network &network, Value last, Builder &b,
                Graph &graph) {
  if (description.model().output().empty())
    graph.outputs.push_back({"output", last});
  for (const layers::Output &output : description.model().output()) {
    b.setOrigin(description.originOf(output, "output", output.name()));
    Value value = output.has_from() ? network.find(output.from()) : last;
    if (!value)
      b.fail("no layer is named '" + output.from() + "'", "give a layer's full path, as in \"features.3\"");
    if (output.name().empty() ||
        llvm::any_of(graph.outputs, [&](const GraphOutput &other) { return other.name == output.name(); }))
      b.fail("the name is empty or already taken", "give each output a name of its own");
    graph.outputs.push_back({output.name(), value});
  }
}

} // namespace

llvm::Expected<ImportedFile> importLayers(const FileRequest &request) {
  ALLOT_ASSIGN(std::unique_ptr<Description> description, Description::load(request.path));
  const layers::Model &model = description->model();
  if (model.input().empty() || model.layer().empty())
    return userError(request.path, "a model needs an input and a layer",
                     "add such as input { name: \"x\" shape: [16] } and layer { linear { out: 4 } }");
  std::vector<DeclaredInput> inputs;
  for (const layers::Input &input : model.input()) {
    ALLOT_ASSIGN(inputs.emplace_back(), declare(*description, input));
  }
  ALLOT_ASSIGN(std::vector<TensorType> types, resolveInputs(request, inputs));

  ImportedFile imported;
  for (llvm::StringRef program : {trainProgram, inferProgram}) {
    Graph graph{.name = program.str()};
    Builder b(graph);
    LayerContext context{b, imported.module, program == trainProgram,
                         seedFor(request.name, request.options.seed)};
    Network network(*description, context, graph);
    for (auto [input, type] : llvm::zip(inputs, types)) {
      b.setOrigin(input.origin);
      network.addInput(input.name, b.input(input.name, type));
    }
    Value last = network.lowerAll(network.find(inputs[0].name));
    addOutputs(*description, network, last, b, graph);
    ALLOT_TRY(b.takeError());
    imported.outputCount = graph.outputs.size();
    for (const std::string &name : request.wanted)
      if (Value value = network.find(name))
        graph.outputs.push_back({name, value});
    imported.module.graphs.push_back(std::move(graph));
  }
  return imported;
}

} // namespace allot::frontend
