#pragma once

#include "ir/cluster/Work.h"
#include "ir/plan/Plan.h"

namespace allot {

/// Reads a step in the cost model's terms. The simulator and the calibration share it, so that measured rates
/// apply to the quantities that they were fitted to. The arguments must outlive it.
class StepWork {
public:
  /// `step` is a kernel or a library call.
  StepWork(const plan::Plan &plan, const plan::Program &program, const plan::Step &step);

  Work on(int device, int64_t batch) const;
  Work on(int device) const { return on(device, plan.rowsAtOnce(program)); }

private:
  Work ofKernel(const plan::Kernel &kernel, const plan::Binding &binding) const;

  const plan::Plan &plan;
  const plan::Program &program;
  const plan::Step &step;
  /// For a kernel: its kind, and what each stage does at each of its points.
  WorkKind kernelKind = WorkKind::Map;
  llvm::SmallVector<double, 2> stageOperations;
};

/// The operations of the direct method, whichever the backend takes.
double directFlopsOf(const plan::Convolution &conv, const plan::Binding &binding);

/// The bytes of all the whole tensors that a collective step converts.
double wholeBytesOf(const plan::Plan &plan, const plan::Program &program, const plan::Step &step,
                    int64_t batch);

} // namespace allot
