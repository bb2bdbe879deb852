#include "codegen/lower/Ordering.h"

#include "ir/graph/Ops.h"

namespace allot {

llvm::SmallVector<Value, 1> awaitedBy(Value value, const GraphStrides &strides) {
  llvm::SmallVector<Value, 1> awaited;
  for (; strides[value].base != value; value = value->inputs[0])
    if (value->is(ops::barrier))
      awaited.push_back(strides[value->inputs[1]].base);
  return awaited;
}

} // namespace allot
