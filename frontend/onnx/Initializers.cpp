#include "frontend/onnx/Initializers.h"

#include "frontend/onnx/Operators.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringSet.h>

namespace allot::frontend {
namespace {

/// How the nodes use each value.
struct Uses {
  /// Values that must be known at import, and all that they are computed from.
  llvm::StringSet<> configuration;
  /// The running statistics of BatchNormalization nodes, as those nodes name them.
  llvm::SetVector<llvm::StringRef> statistics;
  /// Resolved names of what is used as anything else.
  llvm::StringSet<> operands;
};

bool readsOnlyType(const onnx::NodeProto &node, int input) {
  return node.op_type() == "Shape" || node.op_type() == "Size" ||
         (node.op_type() == "CastLike" && input == 1);
}

Uses findUses(const onnx::GraphProto &graph, const Initializers &initializers) {
  std::vector<const onnx::NodeProto *> nodes;
  forEachNode(graph, [&](const onnx::NodeProto &node) { nodes.push_back(&node); });
  Uses uses;
  for (const onnx::NodeProto *node : llvm::reverse(nodes)) {
    bool configures = llvm::any_of(node->output(), [&](const std::string &output) {
      return !output.empty() && uses.configuration.contains(output);
    });
    const Ints &positions = findOperator(node->op_type())->configuration;
    for (int position = node->input_size() - 1; position >= 0; --position) {
      const std::string &input = node->input(position);
      if (llvm::is_contained(positions, position) || (configures && !readsOnlyType(*node, position)))
        uses.configuration.insert(input);
      if (node->op_type() == "BatchNormalization" && position >= 3)
        uses.statistics.insert(input);
      else if (node->op_type() != "Identity")
        uses.operands.insert(initializers.resolve(input));
    }
  }
  return uses;
}

/// What PyTorch's dynamo exporter says each value is, such as "PARAMETER".
llvm::StringMap<std::string> exportedKinds(const onnx::GraphProto &graph) {
  llvm::StringMap<std::string> kinds;
  for (const onnx::ValueInfoProto &value :
       llvm::concat<const onnx::ValueInfoProto>(graph.input(), graph.value_info()))
    for (const onnx::StringStringEntryProto &entry : value.metadata_props())
      if (entry.key() == "pkg.torch.export.graph_signature.InputSpec.kind")
        kinds[value.name()] = entry.value();
  return kinds;
}

/// For a float initializer that the model does not describe. TorchScript writes constants as Constant nodes,
/// apart from those that it folded and named itself. Other exporters mix them with the weights.
bool looksLikeConstant(llvm::StringRef name, const TensorType &type, bool fromPytorch, bool fromDynamo) {
  if (fromDynamo)
    return type.elementCount() == 1;
  return type.rank() == 0 && (!fromPytorch || name.contains("::") || name.starts_with("/"));
}

} // namespace

llvm::Expected<Initializers> Initializers::read(OnnxFile &file, Module &module) {
  const onnx::GraphProto &graph = file.graph();
  if (graph.sparse_initializer_size() > 0)
    return userError(file.path(), "sparse initializers are not supported",
                     "export the weights as dense tensors");
  Initializers result;
  result.module = &module;
  for (const onnx::TensorProto &proto : graph.initializer()) {
    Origin origin{file.path(), "initializer '" + proto.name() + "'"};
    ALLOT_ASSIGN(StoredTensor tensor, file.tensor(proto, origin));
    if (proto.name().empty() || !result.constants.try_emplace(proto.name(), std::move(tensor)).second)
      return nodeError(origin, "the name is empty or used twice", "give each initializer a name of its own");
  }
  for (const onnx::NodeProto &node : graph.node())
    if (node.op_type() == "Identity" && result.findConstant(result.resolve(node.input(0))))
      result.aliases.try_emplace(node.output(0), result.resolve(node.input(0)));

  Uses uses = findUses(graph, result);
  llvm::StringSet<> statistics;
  std::vector<llvm::StringRef> names;
  for (const onnx::TensorProto &proto : graph.initializer())
    names.emplace_back(proto.name());
  for (llvm::StringRef name : llvm::reverse(uses.statistics)) {
    // Inference exports merge tensors of equal value, such as a fresh variance and a fresh scale.
    if (llvm::StringRef target = result.resolve(name); target != name && uses.operands.contains(target)) {
      result.constants.try_emplace(name, StoredTensor(*result.findConstant(target)));
      result.aliases.erase(name);
      names.push_back(name);
    }
    statistics.insert(result.resolve(name));
  }

  llvm::StringMap<std::string> kinds = exportedKinds(graph);
  auto roleOf = [&](llvm::StringRef name, const TensorType &type) -> std::optional<VariableRole> {
    std::string kind = kinds.lookup(name);
    if (!isFloat(type.element) || uses.configuration.contains(name))
      return std::nullopt;
    if (statistics.contains(name))
      return VariableRole::Statistic;
    if (kind == "BUFFER")
      return VariableRole::Buffer;
    bool isConstant = kind.empty() ? looksLikeConstant(name, type, file.model().producer_name() == "pytorch",
                                                       !kinds.empty())
                                   : kind != "PARAMETER";
    return isConstant ? std::nullopt : std::optional(VariableRole::Parameter);
  };
  for (llvm::StringRef name : names) {
    const StoredTensor &tensor = result.constants.at(name);
    if (std::optional<VariableRole> role = roleOf(name, tensor.type)) {
      module.addVariable({name.str(), tensor.type, *role, tensor.data});
      result.constants.erase(name);
    }
  }
  return result;
}

llvm::StringRef Initializers::resolve(llvm::StringRef name) const {
  auto found = aliases.find(name);
  return found == aliases.end() ? name : llvm::StringRef(found->second);
}

const StoredTensor *Initializers::findConstant(llvm::StringRef name) const {
  auto found = constants.find(name);
  return found == constants.end() ? nullptr : &found->second;
}

} // namespace allot::frontend
