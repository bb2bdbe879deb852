#pragma once

#include "ir/plan/Plan.h"
#include "ir/plan/Plan_generated.h"
#include "ir/support/Error.h"

// Between a plan and the tables of Plan.fbs.
namespace allot::plan {

/// Appends the plan's weights to `blocks`.
flatbuffers::Offset<file::Plan> encode(const Plan &plan, flatbuffers::FlatBufferBuilder &builder,
                                       std::vector<Blob> &blocks);

/// `description` has passed the FlatBuffers verifier. The result has yet to pass ours.
llvm::Expected<Plan> decode(const file::Plan &description, llvm::ArrayRef<Blob> blocks);

} // namespace allot::plan
