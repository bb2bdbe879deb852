#pragma once

#include "runtime/cpu/CpuLaunch.h"

// The functions of ir/plan/Functions.h.
namespace allot::cpu {

std::unique_ptr<CpuLaunch> prepareSort(const plan::Call &call, const PrepareContext &context);
std::unique_ptr<CpuLaunch> prepareAttention(const plan::Call &call, const PrepareContext &context);
std::unique_ptr<CpuLaunch> prepareAttentionGradient(const plan::Call &call, const PrepareContext &context);

inline std::unique_ptr<CpuLaunch> prepareCall(const plan::Call &call, const PrepareContext &context) {
  if (call.function == "sort")
    return prepareSort(call, context);
  if (call.function == "attention")
    return prepareAttention(call, context);
  if (call.function == "attention_gradient")
    return prepareAttentionGradient(call, context);
  llvm_unreachable("the verifier knows every function");
}

} // namespace allot::cpu
