#include "runtime/transfer/LocalRows.h"

#include "ir/plan/Transfer.h"
#include "ir/plan/Views.h"
#include "ir/support/ProgramName.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::runtime {
namespace {

/// How many consecutive elements of an input belong to one row; nothing unless just one axis grows with the
/// batch, and in proportion.
std::optional<int64_t> elementsPerRow(const plan::Sizes &shape, int64_t batch) {
  auto varies = std::mem_fn(&plan::Size::dependsOnBatch);
  const plan::Size *axis = llvm::find_if(shape, varies);
  if (llvm::count_if(shape, varies) > 1 || axis->evaluate({.batch = 2}) != 2 * axis->evaluate({.batch = 1}))
    return std::nullopt;
  return plan::elementCount(plan::atBatch(plan::Sizes(axis, shape.end()), batch)) / batch;
}

/// The first and last rows that a transfer from the host reads. An axis that strides over whole batches, as
/// those outside the batch axis do, stays in its row.
std::pair<int64_t, int64_t> rowsOf(const plan::Transfer &upload, std::optional<int64_t> perRow,
                                   int64_t batch) {
  if (!perRow)
    return {0, batch - 1};
  const plan::Window &window = upload.sources.front();
  int64_t period = *perRow * batch, first = window.offset % period, last = first;
  for (auto [extent, stride] : llvm::zip_equal(upload.extents, window.strides))
    last += (extent - 1) * (stride % period);
  if (last >= period)
    return {0, batch - 1};
  return {first / *perRow, last / *perRow};
}

/// Widens the rows from `begin` to `end` by those of one input.
void addRowsOf(const plan::Input &input, int64_t batch, const BackendSetup &setup, int64_t &begin,
               int64_t &end) {
  for (const plan::Distributed &symbolic : input.copies) {
    plan::Distributed copy = plan::atBatch(symbolic, batch);
    for (const plan::Transfer &upload : plan::transfersOf({plan::onHost(copy), copy}))
      if (setup.isLocal(upload.destinations.front().device)) {
        auto [first, last] = rowsOf(upload, elementsPerRow(input.signature.shape, batch), batch);
        begin = std::min(begin, first);
        end = std::max(end, last + 1);
      }
  }
}

} // namespace

ShardBounds localRowsOf(const plan::Plan &plan, llvm::StringRef name, int64_t batch,
                        const BackendSetup &setup) {
  if (!setup.ranks || batch < 1 || batch > plan.maxBatch)
    return {.size = batch};
  int64_t begin = batch, end = 0;
  bool hasRows = false;
  for (const plan::Program &program : plan.programs)
    for (const plan::Input &input : program.inputs)
      if (withoutVariant(program.name) == withoutVariant(name) &&
          llvm::any_of(input.signature.shape, std::mem_fn(&plan::Size::dependsOnBatch))) {
        // Each device has some rows of every micro-batch.
        if (program.microBatchRows > 0)
          return {.size = batch};
        hasRows = true;
        addRowsOf(input, batch, setup, begin, end);
      }
  if (!hasRows)
    return {.size = batch};
  return begin < end ? ShardBounds{.begin = begin, .size = end - begin} : ShardBounds{};
}

} // namespace allot::runtime
