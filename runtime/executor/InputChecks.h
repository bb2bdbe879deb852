#pragma once

#include "ir/plan/Plan.h"
#include "ir/support/Error.h"
#include "runtime/transfer/HostTensor.h"

namespace allot::runtime {

/// Checks the type, shape and size of a caller's tensor. `what` says what it is for, such as "input".
llvm::Error checkTensor(const HostTensor &tensor, const plan::Signature &signature,
                        const plan::RunSizes &sizes, llvm::StringRef what);

/// Checks that `inputs` suit the program, and returns their batch and lengths. The batch is the largest if no
/// shape depends on it.
llvm::Expected<plan::RunSizes> deriveSizes(const plan::Plan &plan, const plan::Program &program,
                                           const TensorMap &inputs);
/// The same where the sizes are known, as a backward pass has those of its forward run.
llvm::Error checkInputs(const plan::Program &program, const TensorMap &inputs, const plan::RunSizes &sizes);

llvm::Expected<const plan::Program *> findProgram(const plan::Plan &plan, llvm::StringRef name);

/// Of `program` and its variants, the one that takes the shapes of `inputs`.
llvm::Expected<const plan::Program *> chooseVariant(const plan::Plan &plan, const plan::Program &program,
                                                    const TensorMap &inputs);

/// Checks the values of one of the inputs that have passed `deriveSizes`.
llvm::Error checkBounds(const plan::Input &input, const TensorMap &inputs);

llvm::Error checkBatch(const plan::Plan &plan, int64_t batch, const llvm::Twine &place);

} // namespace allot::runtime
