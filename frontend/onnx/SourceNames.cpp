#include "frontend/onnx/SourceNames.h"

#include "frontend/ModelFile.h"

#include <llvm/Support/Regex.h>

namespace allot::frontend {
namespace {

/// What PyTorch's layers call the operand, or else the name that it has.
llvm::StringRef roleOf(const onnx::NodeProto &node, int position) {
  bool isLayer = llvm::is_contained({"Conv", "ConvTranspose", "Gemm", "MatMul"}, node.op_type());
  if (isLayer && position > 0)
    return position == 1 ? "weight" : "bias";
  return node.op_type() == "PRelu" ? "weight" : llvm::StringRef(node.input(position));
}

/// By a value's name, the module whose named bias is added to it. A node's own name may leave out containers.
llvm::StringMap<llvm::StringRef> ownersOfBiases(const onnx::GraphProto &graph,
                                                const Initializers &initializers) {
  llvm::StringMap<llvm::StringRef> owners;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    for (int side = 0; node.op_type() == "Add" && side < 2; ++side)
      if (llvm::StringRef bias = node.input(side);
          bias.ends_with(".bias") && initializers.contains(initializers.resolve(bias)))
        owners[node.input(1 - side)] = parentOf(bias);
  });
  return owners;
}

} // namespace

SourceNames findSourceNames(const onnx::GraphProto &graph, const Initializers &initializers,
                            const ModulePaths &modules) {
  SourceNames names;
  llvm::StringMap<llvm::StringRef> owners = ownersOfBiases(graph, initializers);
  auto sourceOf = [&](const onnx::NodeProto &node, int position) -> std::string {
    if (std::optional<std::string> parameter = initializers.provenance().parameterAt(node, position))
      return *parameter;
    if (initializers.provenance().isFromTensorflow())
      return node.name();
    std::string module = owners.lookup(node.output(0)).str();
    // A bias that folding gave to a layer belongs with the layer's weight.
    if (position == 2 && roleOf(node, position) == "bias" && !initializers.isGenerated(node.input(1)))
      module = parentOf(node.input(1));
    // A path that was only inherited from an earlier node says nothing of this one's weights.
    if (module.empty() && (node.name().starts_with("/") || dynamoModuleOf(node)))
      module = modules.lookup(&node);
    return module.empty() ? "" : joinPath(module, roleOf(node, position));
  };
  std::set<std::pair<llvm::StringRef, std::string>> seen;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    for (int position = 0; position < node.input_size() && node.op_type() != "Identity"; ++position) {
      const std::string &input = node.input(position);
      const Variable *variable = initializers.findVariable(initializers.resolve(input));
      if (!variable || !variable->isTrainable() || !initializers.isGenerated(input))
        continue;
      if (std::string source = sourceOf(node, position);
          !source.empty() && seen.emplace(input, source).second)
        names[input].push_back(source);
    }
  });
  return names;
}

bool hasUnknownModule(const Variable &variable, const Provenance &provenance) {
  // tf2onnx numbers what it makes, such as the weights and the node of a fused LSTM.
  static const llvm::Regex numbered("^[^/]*__[0-9]+(:0)?$");
  return !variable.answersTo([&](llvm::StringRef name) {
    if (provenance.isFromTensorflow())
      return !numbered.match(name) && !name.starts_with("const_fold");
    return !provenance.isGenerated(name) || llvm::is_contained(variable.sourceNames, name);
  });
}

} // namespace allot::frontend
