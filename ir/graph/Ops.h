#pragma once

#include "ir/graph/Op.h"

/// The op set. Builder.h says what each op computes, and ops/ defines it.
namespace allot::ops {

extern const OpDef input, constant, size, iota, random, read, assign, check, checkRange;
extern const OpDef relu, reducePrecision, stopGradient, copy, barrier, result;
extern const OpDef broadcast, reshape, transpose, slice, pad, concat;
extern const OpDef reduce, gather, scatterAdd, sort, lastWrite;
extern const OpDef matmul, conv, convData, convFilter, attention, attentionGradient;
extern const OpDef maxPool, maxPoolGradient, resample;
extern const OpDef moment, normalize, softmax, dropout;
extern const OpDef gelu, geluGradient, pivot;
extern const OpDef convert, accumulate;

const OpDef &elementwise(ScalarOp op);

llvm::ArrayRef<const OpDef *> all();
/// Null for an unknown name.
const OpDef *find(llvm::StringRef name);

/// The one value of a constant whose elements are all equal.
std::optional<Scalar> splatValue(Value value);

} // namespace allot::ops

namespace allot {

inline bool isElementwise(Value value, ScalarOp op) { return value->is(ops::elementwise(op)); }

} // namespace allot
