#include "frontend/onnx/Provenance.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

namespace allot::frontend {

/// Which argument of an ATen function becomes this operand of an ONNX node; -1 if that is not known.
static int argumentBehind(llvm::StringRef function, llvm::StringRef op, int position) {
  if (op == "Add" && (function == "linear" || function == "group_norm"))
    return position == 0 ? -1 : function == "linear" ? 2 : 3;
  if (op == "Mul" && function == "group_norm")
    return position == 0 ? -1 : 2;
  if (op == "LayerNormalization" || op == "RMSNormalization")
    return position == 0 ? 0 : position + 1;
  bool isInOrder = op.equals_insensitive(function) || op.starts_with("Conv") || op == "BatchNormalization" ||
                   (function == "linear" && (op == "Gemm" || op == "MatMul")) ||
                   (function == "instance_norm" && op == "InstanceNormalization") ||
                   (function == "embedding" && op == "Gather");
  return isInOrder ? position : -1;
}

Provenance::Provenance(const onnx::ModelProto &model)
    : fromPytorch(model.producer_name() == "pytorch"), fromTensorflow(model.producer_name() == "tf2onnx") {
  const onnx::GraphProto &graph = model.graph();
  for (const onnx::ValueInfoProto &value :
       llvm::concat<const onnx::ValueInfoProto>(graph.input(), graph.value_info()))
    for (const onnx::StringStringEntryProto &entry : value.metadata_props())
      if (entry.key() == "pkg.torch.export.graph_signature.InputSpec.kind")
        kinds[value.name()] = entry.value();

  // Its lines read "p_fc_weight: PARAMETER target='fc.weight'". They outlive the optimizer, which drops the
  // marks of the values that it rewrites.
  for (const onnx::StringStringEntryProto &entry : graph.metadata_props()) {
    if (entry.key() != "pkg.torch.export.ExportedProgram.graph_signature")
      continue;
    for (llvm::StringRef line : llvm::split(entry.value(), '\n')) {
      auto [value, description] = line.trim().split(": ");
      auto [kind, rest] = description.split(" target='");
      if (kind != "PARAMETER" && kind != "BUFFER")
        continue;
      llvm::StringRef target = rest.split('\'').first;
      targets[value] = target;
      kinds.try_emplace(target, kind);
      if (kind == "PARAMETER")
        parameterNames.emplace_back(target);
    }
  }
}

int64_t Provenance::countBatchNorms() const {
  return llvm::count_if(kinds, [](const auto &entry) {
    return entry.second == "BUFFER" && entry.first().ends_with("running_mean");
  });
}

llvm::StringRef Provenance::targetOf(llvm::StringRef value) const {
  auto found = targets.find(value);
  return found == targets.end() ? llvm::StringRef() : llvm::StringRef(found->second);
}

std::optional<std::string> Provenance::parameterAt(const onnx::NodeProto &node, int position) const {
  std::optional<FxCall> call = fxCallOf(node);
  int index = call ? argumentBehind(call->function, node.op_type(), position) : -1;
  if (!call || index < 0 || index >= std::ssize(call->arguments))
    return std::nullopt;
  llvm::StringRef target = targetOf(call->arguments[index].drop_front());
  return target.empty() ? std::nullopt : std::optional(target.str());
}

llvm::StringRef Provenance::kindOf(llvm::StringRef name) const {
  auto found = kinds.find(name);
  return found == kinds.end() ? llvm::StringRef() : llvm::StringRef(found->second);
}

bool Provenance::isGenerated(llvm::StringRef name) const {
  if (isFromDynamo())
    return !kinds.contains(name);
  return name.contains("::") || name.starts_with("/") || name.starts_with("const_fold") ||
         (fromPytorch && llvm::all_of(name, llvm::isDigit));
}

bool Provenance::namesConstant(llvm::StringRef name) const {
  static const llvm::Regex constant(
      "/(x|y|Const|zeros|ones)(_[0-9]+)?:0$|/(normalization|rescaling)(_[0-9]+)*/");
  return fromTensorflow && constant.match(name);
}

/// The metadata reads "['', 'features', 'features.0', 'conv2d']": the modules from the root, then the op.
std::optional<std::string> dynamoModuleOf(const onnx::NodeProto &node) {
  for (const onnx::StringStringEntryProto &entry : node.metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.name_scopes")
      continue;
    llvm::SmallVector<llvm::StringRef> scopes;
    llvm::StringRef(entry.value()).trim("[]").split(scopes, ", ");
    if (scopes.size() >= 2 && scopes.front() == "''")
      return scopes[scopes.size() - 2].trim('\'').str();
  }
  return std::nullopt;
}

llvm::StringRef parentOf(llvm::StringRef path) {
  return path.contains('.') ? path.rsplit('.').first : llvm::StringRef();
}

} // namespace allot::frontend
