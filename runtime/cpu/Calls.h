#pragma once

#include "runtime/cpu/CpuLaunch.h"
#include "runtime/cpu/VectorKernels.h"

// The library calls of a plan, bound and not empty. These may throw dnnl::error and std::bad_alloc.
namespace allot::cpu {

/// For BF16, these give null or throw where oneDNN cannot be used.
std::unique_ptr<CpuLaunch> prepareMatmul(const plan::Matmul &call, const PrepareContext &context);
std::unique_ptr<CpuLaunch> prepareConvolution(const plan::Convolution &call, const PrepareContext &context);

/// Null for an F32 convolution that is not depthwise, or has three spatial axes or a huge window.
std::unique_ptr<CpuLaunch> prepareDepthwise(const plan::Convolution &call, const PrepareContext &context);

/// The gradients of an F32 convolution with one group, as matrix products.
std::unique_ptr<CpuLaunch> prepareFilterGradient(const plan::Convolution &call,
                                                 const PrepareContext &context);
std::unique_ptr<CpuLaunch> prepareInputGradient(const plan::Convolution &call, const PrepareContext &context);

/// Null for an F32 convolution that Winograd's algorithm does not fit, or would not speed up.
std::unique_ptr<CpuLaunch> prepareWinograd(const plan::Convolution &call, const PrepareContext &context);

inline Epilogue epilogueOf(const plan::Epilogue &epilogue, const PrepareContext &context) {
  return {epilogue.bias ? context.floatsOf(*epilogue.bias) : nullptr, epilogue.relu};
}

} // namespace allot::cpu
