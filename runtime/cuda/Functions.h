#pragma once

#include "runtime/cuda/Matmul.h"
#include "runtime/cuda/attention/Fused.h"

// The functions of ir/plan/Functions.h.
namespace allot::cuda {

/// What a device keeps for its library calls.
struct Libraries {
  Matmuls &matmuls;
  FusedAttentions &attentions;
};

Status addSort(const plan::Call &call, const PrepareContext &context);
Status addAttention(const plan::Call &bound, Libraries libraries, const PrepareContext &context);

inline Status addCall(const plan::Call &call, Libraries libraries, const PrepareContext &context) {
  if (call.function == "sort")
    return addSort(call, context);
  if (call.function == "attention" || call.function == "attention_gradient")
    return addAttention(call, libraries, context);
  llvm_unreachable("the verifier knows every function");
}

} // namespace allot::cuda
