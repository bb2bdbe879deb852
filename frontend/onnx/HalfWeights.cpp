#include "frontend/onnx/HalfWeights.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"

namespace allot::frontend {

llvm::Error keepHalfWeights(OnnxFile &file, std::optional<ElementType> otherType, Module &module) {
  bool hasAny = false;
  for (const onnx::TensorProto &proto : file.graph().initializer()) {
    Variable *variable = module.findVariable(proto.name());
    if (!variable || variable->role != VariableRole::Parameter || variable->type.rank() != 2 ||
        !isHalfPrecision(proto.data_type()))
      continue;
    ALLOT_ASSIGN(StoredTensor stored,
                 file.unwidenedTensor(proto, {file.path(), "initializer '" + proto.name() + "'"}));
    if (otherType.value_or(stored.type.element) != stored.type.element)
      continue;
    variable->type = stored.type;
    variable->initial = stored.data;
    hasAny = true;
  }
  if (hasAny)
    for (Graph &graph : module.graphs)
      ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value>) -> Value {
        return node.is(ops::read) ? b.cast(b.read(*module.findVariable(node.symbol())), node.type.element)
                                  : nullptr;
      }));
  return llvm::Error::success();
}

} // namespace allot::frontend
