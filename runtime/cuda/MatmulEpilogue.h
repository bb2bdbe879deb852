#pragma once

#include "runtime/cuda/PrepareContext.h"
#include "runtime/cuda/Product.h"

// A matmul's epilogue, divided between cuBLASLt's call and a kernel that follows it.
namespace allot::cuda {

/// What cuBLASLt does of it.
enum class Fusion : uint8_t { Whole, Bias, Nothing };

/// Those that differ for this call, the most first.
llvm::SmallVector<Fusion, 3> fusionsOf(const plan::Matmul &call);
/// Whether it has more than a bias and a ReLU.
bool hasCostlyEpilogue(const plan::Matmul &call);

/// Sets the epilogue's members of `product`.
void describeEpilogue(const plan::Matmul &call, Fusion fusion, const PrepareContext &context,
                      Product &product);

/// Adds what `fusion` leaves, if anything. `whole` is the part of the call that has just run, as
/// `Fusion::Whole` describes it.
Status addEpilogueKernel(const plan::Matmul &call, Fusion fusion, const Product &whole,
                         const PrepareContext &context);
/// What that kernel reads and writes.
int64_t epilogueKernelBytes(const plan::Matmul &call, Fusion fusion, const Product &product);

} // namespace allot::cuda
