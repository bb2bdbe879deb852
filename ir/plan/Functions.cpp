#include "ir/plan/Functions.h"

#include "ir/plan/Attention.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace allot::plan {
namespace {

bool acceptsSort(const Call &call, llvm::ArrayRef<ElementType> types) {
  if (call.operands.size() != 1 || call.results.size() != 2 || call.settings.size() != 1)
    return false;
  llvm::ArrayRef<Size> from = call.operands[0].extents, to = call.results[0].extents;
  return types[0] == types[1] && types[0] != ElementType::Bool && types[0] != ElementType::BF16 &&
         types[2] == ElementType::I64 && !from.empty() && from.size() == to.size() &&
         from.drop_back() == to.drop_back() && to.back().value() <= from.back().value() &&
         call.results[0].extents == call.results[1].extents;
}

double sortFlops(const Call &call) {
  SortCall sort(call);
  return 8 * static_cast<double>(sort.rowCount * sort.length) *
         std::log2(2 + static_cast<double>(sort.length));
}

/// Two copies of the elements with their positions, between which a merge sort goes back and forth.
int64_t sortScratchBytes(const Call &call, llvm::ArrayRef<ElementType> types, bool /*isGpu*/) {
  SortCall sort(call);
  return 2 * (sort.rowCount * sort.length * (sizeInBytes(types[0]) + sizeInBytes(ElementType::I64)) +
              2 * bufferAlignment);
}

constexpr Function functions[] = {
    {"sort", acceptsSort, sortFlops, sortScratchBytes},
    {"attention", acceptsAttention, attentionFlops, attentionScratchBytes, /*isLibraryCall=*/true},
    {"attention_gradient", acceptsAttention, attentionFlops, attentionScratchBytes, /*isLibraryCall=*/true}};

} // namespace

const Function *findFunction(llvm::StringRef name) {
  const Function *found = std::ranges::find(functions, name, &Function::name);
  return found == std::end(functions) ? nullptr : found;
}

llvm::SmallVector<ElementType> typesOf(const Call &call,
                                       llvm::function_ref<const Buffer &(BufferId)> bufferOf) {
  llvm::SmallVector<ElementType> types;
  for (const View &view : llvm::concat<const View>(call.operands, call.results))
    types.push_back(bufferOf(view.buffer).type);
  return types;
}

SortCall::SortCall(const Call &bound)
    : rowCount(elementCount(llvm::ArrayRef(bound.operands[0].extents).drop_back())),
      length(bound.operands[0].extents.back().value()), keptCount(bound.results[0].extents.back().value()),
      descending(bound.settings[0] != 0) {}

} // namespace allot::plan
