#include "ir/graph/Ops.h"

namespace allot::ops {

llvm::ArrayRef<const OpDef *> all() {
  static const std::vector<const OpDef *> list = [] {
    // clang-format off
    std::vector<const OpDef *> defs = {
        &input, &constant, &size, &iota, &random, &read, &assign, &check, &checkRange,
        &relu, &reducePrecision, &stopGradient, &copy, &barrier, &result,
        &broadcast, &reshape, &transpose, &slice, &pad, &concat,
        &reduce, &gather, &scatterAdd, &sort, &lastWrite,
        &matmul, &conv, &convData, &convFilter, &attention, &attentionGradient,
        &maxPool, &maxPoolGradient, &resample,
        &gelu, &geluGradient, &pivot,
        &moment, &normalize, &softmax, &dropout,
        &convert, &accumulate};
    // clang-format on
    for (int op = 0; op < scalarOpCount; ++op)
      defs.push_back(&elementwise(static_cast<ScalarOp>(op)));
    return defs;
  }();
  return list;
}

const OpDef *find(llvm::StringRef name) {
  const auto *found = llvm::find_if(all(), [&](const OpDef *op) { return op->name == name; });
  return found == all().end() ? nullptr : *found;
}

} // namespace allot::ops
