#pragma once

#include "codegen/simulate/Simulate.h"

// What the page and the trace read from a program's steps.
namespace allot {

/// The two parts of a step's label.
struct StepName {
  /// As `Report::Layer` names it.
  llvm::StringRef layer;
  /// An op or a collective.
  llvm::StringRef work;
};
StepName nameOf(const plan::Step &step);

/// The section that a step lies in; null if it runs once.
const plan::Section *sectionOf(const plan::Program &program, int step);

/// The size of the tensors that one launch of a step moves between devices; none if it moves nothing.
std::optional<int64_t> transferredBytes(const plan::Plan &plan, const plan::Program &program,
                                        const plan::Step &step, int64_t batch);

/// One device's memory during a run.
struct MemoryCurve {
  struct Point {
    double seconds = 0;
    int64_t liveBytes = 0;
  };
  /// The two parts of the store.
  int64_t weightBytes = 0, optimizerBytes = 0;
  /// The arena's buffers that hold a value from each time on. They start at time 0.
  std::vector<Point> live;
};

/// By device, and empty for one that another stands for. A buffer counts from the start of the first step
/// that touches it to the end of the last, and one of a loop does so for each micro-batch.
std::vector<MemoryCurve> memoryCurves(const plan::Plan &plan, const plan::Program &program,
                                      const Timeline &timeline);

} // namespace allot
