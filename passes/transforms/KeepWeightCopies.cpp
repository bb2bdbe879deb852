// Rounding a weight in each step would read it once more. Instead the update, which has the new value at
// hand, writes a rounded copy beside it. Lowering adds the setup steps that make the copy of a weight from
// outside.
#include "passes/transforms/KeepWeightCopies.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"

namespace allot {

static bool roundsVariable(const Node &node) {
  return node.is(ops::elementwise(ScalarOp::Cast)) && node.type.element == ElementType::BF16 &&
         node.inputs[0]->is(ops::read);
}

llvm::Error keepWeightCopies(Module &module, const CompileOptions &) {
  llvm::StringMap<Variable> copies;
  for (const Graph &graph : module.graphs)
    for (const auto &node : graph.nodes) {
      if (!roundsVariable(*node))
        continue;
      const Variable &weight = *module.findVariable(node->inputs[0]->symbol());
      Variable copy{.name = weightCopyPrefix.str() + weight.name,
                    .type = weight.type.withElement(ElementType::BF16),
                    .role = VariableRole::Constant,
                    .group = weight.group};
      if (weight.role == VariableRole::Parameter && !module.findVariable(copy.name)) {
        copies[weight.name] = copy;
        module.addVariable(std::move(copy));
      }
    }
  for (Graph &graph : module.graphs) {
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
      if (!roundsVariable(node) && !node.is(ops::assign))
        return nullptr;
      auto copy = copies.find((node.is(ops::assign) ? &node : inputs[0])->symbol());
      if (copy == copies.end())
        return nullptr;
      if (roundsVariable(node))
        return b.read(copy->second);
      Value assigned = copyNode(b, node, inputs);
      b.assign(copy->second, b.cast(inputs[0], ElementType::BF16));
      return assigned;
    }));
    removeDeadNodes(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
