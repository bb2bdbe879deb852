// A model may declare weights in BF16 or F16, which it casts to F32 as it reads them. Those that training
// updates become F32, since most updates are too small for two bytes.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"

#include <llvm/ADT/StringSet.h>

#include <cstring>

namespace allot {

static Blob asFloats(const Blob &halves, ElementType type) {
  size_t count = halves.size() / sizeInBytes(type);
  return Blob::lazy(count * sizeof(float), [halves, type, count](llvm::MutableArrayRef<uint8_t> floats) {
    const uint8_t *from = halves.bytes().data();
    for (size_t i = 0; i < count; ++i) {
      auto value = static_cast<float>(Scalar::load(type, from + (i * sizeof(uint16_t))).real);
      std::memcpy(&floats[i * sizeof(float)], &value, sizeof(float));
    }
  });
}

/// The result can be loaded for a while, as `halves` can.
static Blob widened(const Blob &halves, ElementType type) {
  Blob mapping = asFloats(halves, type);
  auto load = [halves, type]() -> llvm::Expected<Blob> {
    ALLOT_ASSIGN(Blob loaded, halves.load());
    return asFloats(loaded, type);
  };
  return Blob::stored(mapping.size(), load, mapping);
}

llvm::Error widenWeights(Module &module, const CompileOptions &options) {
  bool trains = llvm::any_of(module.graphs, [](const Graph &graph) { return isDifferentiated(graph.name); });
  llvm::StringSet<> names;
  for (Variable &variable : module.variables()) {
    ElementType type = variable.type.element;
    variable.isDeclaredBf16 |= type == ElementType::BF16;
    // Unless products take a frozen weight as it is, the backward pass would keep a converted copy beside it.
    bool isUsedAsItIs = type == ElementType::BF16 && options.precision == plan::Precision::Bf16;
    if (!trains || !isHalf(type) || (!variable.isTrainable() && isUsedAsItIs))
      continue;
    names.insert(variable.name);
    variable.type.element = ElementType::F32;
    if (!variable.initial.empty())
      variable.initial = widened(variable.initial, type);
  }
  if (names.empty())
    return llvm::Error::success();
  for (Graph &graph : module.graphs)
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
      if (node.is(ops::read) && names.contains(node.symbol()))
        return b.read(*module.findVariable(node.symbol()));
      return node.is(ops::elementwise(ScalarOp::Cast)) ? b.cast(inputs[0], node.type.element) : nullptr;
    }));
  return llvm::Error::success();
}

} // namespace allot
