#pragma once

#include "runtime/cuda/PrepareContext.h"

#include <array>

namespace allot::cuda {

/// Runs library calls on the compute stream while a step is prepared: to load their code, to time them, and
/// to see whether their ReLU keeps NaN, which neither library promises. They read whatever their operands
/// hold.
class Trials {
public:
  explicit Trials(const Gpu &gpu) : gpu(gpu), spares{Scratch(gpu), Scratch(gpu)}, nans(gpu) {}

  Status open();

  /// Where a trial may write `result`: an arena holds nothing between runs, but the store does. A call's
  /// second result takes `spare` 1.
  Status targetFor(const plan::View &result, const PrepareContext &context, uint8_t *&target, int spare = 0);
  /// Of either type of a library call, and aligned as a buffer is.
  Status makeNans(int64_t count, uint8_t *&address);
  /// Waits for the stream, and reads one element.
  Status isNan(const void *element, ElementType type, bool &result);
  /// Runs `work` once.
  Status time(llvm::function_ref<Status()> work, double &seconds);
  /// An estimate for a kernel that is not compiled yet, from the bytes that it moves. 0 if it moves none.
  double kernelSeconds(int64_t movedBytes) const;

private:
  const Gpu &gpu;
  std::array<Scratch, 2> spares;
  Scratch nans;
  PinnedMemory staged;
  Event start, end;
};

} // namespace allot::cuda
