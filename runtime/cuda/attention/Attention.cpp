#include "ir/plan/Functions.h"
#include "runtime/cuda/Functions.h"
#include "runtime/cuda/Log.h"
#include "runtime/cuda/TileKernel.h"
#include "runtime/cuda/attention/Blocked.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot::cuda {

/// With no pair of a query and a key, every sum is empty.
static Status addZeroResults(const plan::AttentionCall &call, const PrepareContext &context) {
  std::vector<const plan::AttentionCall::Tensor *> results = {&call.result};
  if (call.isGradient)
    results = {&call.dQuery, &call.dKey, &call.dValue};
  if (call.dBias)
    results.push_back(&*call.dBias);
  for (const auto *result : results) {
    auto [batch, heads, rows, columns] = result->extents;
    auto [batchStride, headStride, rowStride, columnStride] = result->strides;
    ALLOT_CHECK(addTileZeros({context.addressOf(result->view.buffer),
                              result->type,
                              result->view.offset.value(),
                              {batchStride, 0, headStride, rowStride, columnStride}},
                             {batch, 1, heads, rows, columns}, context));
  }
  return {};
}

Status addAttention(const plan::Call &bound, Libraries libraries, const PrepareContext &context) {
  plan::AttentionCall call(bound, plan::typesOf(bound, [&](plan::BufferId id) -> const plan::Buffer & {
                             return context.addresses.buffer(id);
                           }));
  if (call.batch == 0 || call.heads == 0 || call.queryCount == 0 || call.keyCount == 0)
    return addZeroResults(call, context);
  std::string obstacle;
  ALLOT_CHECK(libraries.attentions.add(call, context, obstacle));
  if (obstacle.empty())
    return {};
  logChoice(llvm::formatv("attention {0} [{1},{2}/{3},{4}x{5},{6}]: in blocks, since {7}",
                          call.isGradient ? "backward" : "forward", call.batch, call.heads, call.groups,
                          call.queryCount, call.keyCount, call.keyWidth, obstacle));
  return addBlockedAttention(call, libraries.matmuls, context);
}

} // namespace allot::cuda
