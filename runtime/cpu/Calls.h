#pragma once

#include "runtime/cpu/CpuLaunch.h"

// The library calls of a plan, bound and not empty. These may throw dnnl::error.
namespace allot::cpu {

std::unique_ptr<CpuLaunch> prepareMatmul(const plan::Matmul &call, const Site &site);
std::unique_ptr<CpuLaunch> prepareConvolution(const plan::Convolution &call, const Site &site);

/// The filter's gradient as a matrix product, for a convolution with one group.
std::unique_ptr<CpuLaunch> prepareFilterGradient(const plan::Convolution &call, const Site &site);

/// Null for a convolution that Winograd's algorithm does not fit, or would not speed up.
std::unique_ptr<CpuLaunch> prepareWinograd(const plan::Convolution &call, const Site &site);

} // namespace allot::cpu
