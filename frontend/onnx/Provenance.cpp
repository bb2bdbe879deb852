#include "frontend/onnx/Provenance.h"

namespace allot::frontend {

Provenance::Provenance(const onnx::ModelProto &model) : fromPytorch(model.producer_name() == "pytorch") {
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
    for (llvm::StringRef rest = entry.value(); !(rest = rest.split(": PARAMETER target='").second).empty();)
      kinds.try_emplace(parameterNames.emplace_back(rest.split('\'').first), "PARAMETER");
  }
}

llvm::StringRef Provenance::kindOf(llvm::StringRef name) const {
  auto found = kinds.find(name);
  return found == kinds.end() ? llvm::StringRef() : llvm::StringRef(found->second);
}

bool Provenance::isGenerated(llvm::StringRef name) const {
  return isFromDynamo() ? !kinds.contains(name)
                        : name.contains("::") || name.starts_with("/") || name.starts_with("const_fold");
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
