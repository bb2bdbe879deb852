#include "runtime/cpu/LibraryCalls.h"

#include "ir/plan/Views.h"
#include "runtime/cpu/Bfloats.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Functions.h"
#include "runtime/cpu/HostMemory.h"
#include "runtime/cpu/InstructionSet.h"
#include "runtime/cpu/MatmulExtras.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace allot::cpu {
namespace {

std::unique_ptr<CpuLaunch> prepareAsItIs(const plan::Step &step, const PrepareContext &context) {
  const auto *matmul = std::get_if<plan::Matmul>(&step.work);
  return matmul ? prepareMatmul(*matmul, context)
                : prepareConvolution(std::get<plan::Convolution>(step.work), context);
}

/// A BF16 tensor as matrices of contiguous lines, and where they lie end to end as F32.
struct WideCopy {
  Bfloat *tensor = nullptr;
  int64_t offset = 0, length = 0, lineCount = 1, lineStride = 0, matrixCount = 1, matrixStride = 0;

  int64_t count() const { return matrixCount * lineCount * length; }

  void forEachRun(const Team &team, float *area,
                  llvm::function_ref<void(Bfloat *, float *, int64_t count)> visit) const {
    constexpr int64_t grain = 1 << 15;
    int jobCount = team.threadsFor(count(), grain);
    team.run(jobCount, [&](int job) {
      ShardBounds share = shareOf(count(), job, jobCount);
      for (int64_t next = share.begin, run = 0; next < share.end(); next += run) {
        int64_t line = next / length, within = next % length;
        run = std::min(length - within, share.end() - next);
        visit(tensor + line / lineCount * matrixStride + line % lineCount * lineStride + within,
              area + offset + next, run);
      }
    });
  }
};

/// Points the views of a call at copies. The result is added last.
class WideLayout {
public:
  explicit WideLayout(const PrepareContext &context) : context(context) {}

  void addDense(plan::View &view) { add(view, {.length = plan::elementCount(view.extents)}); }

  void addMatrices(plan::View &view) {
    plan::MatrixLayout layout = *plan::matrixLayoutOf(view);
    int along = layout.transposed ? 1 : 2, across = 3 - along;
    int64_t batchStride = view.strides[0].value();
    WideCopy copy{.length = view.extents[along].value(),
                  .lineCount = view.extents[across].value(),
                  .lineStride = layout.leadingStride,
                  .matrixCount = batchStride == 0 ? 1 : view.extents[0].value(),
                  .matrixStride = batchStride};
    view.strides[0] = batchStride == 0 ? 0 : copy.lineCount * copy.length;
    view.strides[across] = copy.length;
    view.strides[along] = 1;
    add(view, copy);
  }

  std::vector<WideCopy> copies;
  ScratchLayout area;

private:
  void add(plan::View &view, WideCopy copy) {
    copy.tensor = static_cast<Bfloat *>(context.addressOf(view));
    view.offset = copy.offset = area.reserveFloats(copy.count()) / sizeInBytes(ElementType::F32);
    copies.push_back(copy);
  }

  const PrepareContext &context;
};

class WidenedCall final : public CpuLaunch {
public:
  WidenedCall(std::unique_ptr<CpuLaunch> call, std::vector<WideCopy> copies, const PrepareContext &context)
      : call(std::move(call)), copies(std::move(copies)), team(context.team),
        area(floatsAt(context.widened, 0)) {
    scratchLayout = this->call->scratchLayout;
  }

  Status run(uint8_t *scratch) override {
    for (const WideCopy &operand : llvm::drop_end(copies))
      operand.forEachRun(team, area, widen);
    ALLOT_CHECK(call->run(scratch));
    copies.back().forEachRun(team, area,
                             [](Bfloat *to, float *from, int64_t count) { narrow(from, to, count); });
    return {};
  }

private:
  std::unique_ptr<CpuLaunch> call;
  std::vector<WideCopy> copies;
  const Team &team;
  float *area;
};

} // namespace

std::unique_ptr<CpuLaunch> LibraryCalls::prepare(const plan::Step &step, PrepareContext context) {
  if (const auto *call = std::get_if<plan::Call>(&step.work))
    return prepareCall(*call, context);
  context.kept = step.keptBytes > 0 ? &kept : nullptr;
  const auto *matmul = std::get_if<plan::Matmul>(&step.work);
  if (context.typeOf(matmul ? matmul->result : std::get<plan::Convolution>(step.work).output) ==
      ElementType::F32)
    return prepareAsItIs(step, context);
  std::unique_ptr<CpuLaunch> launch;
  try {
    launch = hasBf16Instructions() ? prepareAsItIs(step, context) : nullptr;
  } catch (const dnnl::error &error) {
    if (error.status == dnnl_out_of_memory)
      throw;
  }
  if (!launch)
    launch = prepareWidened(step, context);
  return matmul ? withMatmulExtras(std::move(launch), *matmul, context) : std::move(launch);
}

std::unique_ptr<CpuLaunch> LibraryCalls::prepareWidened(plan::Step step, const PrepareContext &context) {
  WideLayout layout(context);
  auto *matmul = std::get_if<plan::Matmul>(&step.work);
  auto *conv = std::get_if<plan::Convolution>(&step.work);
  if (std::optional<plan::View> &bias = (matmul ? matmul->epilogue : conv->epilogue).bias)
    layout.addDense(*bias);
  if (matmul) {
    layout.addMatrices(matmul->lhs);
    layout.addMatrices(matmul->rhs);
    layout.addDense(matmul->result);
  } else {
    for (bool wantsResult : {false, true})
      for (plan::View *view : {&conv->input, &conv->filter, &conv->output})
        if ((view == &conv->result()) == wantsResult)
          layout.addDense(*view);
  }
  if (layout.area.sizeBytes() > lastAreaBytes) {
    // Doubling bounds the sum of the areas.
    lastAreaBytes = std::max(layout.area.sizeBytes(), 2 * lastAreaBytes);
    if (!allocateHostMemory(lastAreaBytes, areas.emplace_back()).ok())
      throw std::bad_alloc();
  }
  PrepareContext wide{context.device, context.team, context.addresses, nullptr, areas.back()->address()};
  return std::make_unique<WidenedCall>(prepareAsItIs(step, wide), std::move(layout.copies), wide);
}

} // namespace allot::cpu
