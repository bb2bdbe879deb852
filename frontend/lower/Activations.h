#pragma once

#include "ir/graph/Builder.h"

// Elementwise functions whose gradients equal PyTorch's, at their kinks too, and are finite where its are.
namespace allot::frontend {

/// `slope` broadcasts to `x`.
Value leakyRelu(Builder &b, Value x, Value slope);
Value expMinusOne(Builder &b, Value x);
/// x for positive x, else alpha · (exp(x) - 1).
Value elu(Builder &b, Value x, double alpha);
Value gelu(Builder &b, Value x, bool tanhApproximation);
/// log(1 + exp(x)), or x above `linearFrom`.
Value softplus(Builder &b, Value x, double linearFrom = 20);
Value mish(Builder &b, Value x);
Value hardSigmoid(Builder &b, Value x, double slope, double offset);
Value hardSwish(Builder &b, Value x);
/// As torch.clamp: an element on a bound keeps its gradient. Either bound may be null.
Value clamp(Builder &b, Value x, Value low, Value high);
/// As torch.nn.Hardtanh and ReLU6: an element on a bound has no gradient.
Value hardTanh(Builder &b, Value x, double low, double high);
/// The square root of a sum of squares, whose gradient at 0 is 0, as a norm's is.
Value rootOfSum(Builder &b, Value sum);
/// As in PyTorch's attention, scores that are all minus infinity give zeros.
Value maskedSoftmax(Builder &b, Value scores, int64_t axis);

} // namespace allot::frontend
