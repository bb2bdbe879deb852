#pragma once

#include "ir/plan/Plan.h"

namespace allot::runtime {

/// What steps are prepared for, since they hold sizes and addresses.
struct RunTarget {
  const plan::Program *program = nullptr;
  plan::RunSizes sizes;
  int arena = 0;
  friend auto operator<=>(const RunTarget &, const RunTarget &) = default;
};

/// One run, as the devices see it. Each list repeats for every micro-batch, with the address of its own rows.
struct RunRequest : RunTarget {
  int slot = 0;
  /// The bytes of each of the program's inputs.
  std::vector<const uint8_t *> inputs;
  /// Room for each of its outputs, and then for the value of each check on each of the check's devices.
  std::vector<uint8_t *> results;
  /// Null unless the caller keeps tensors in GPU memory; see CallerMemory.h. Then the lists have the address
  /// of each input and output that it keeps there, and null for the others.
  void *gpuReady = nullptr;
  std::vector<uint8_t *> gpuInputs, gpuOutputs;
};

/// Where on the devices a run has one of those tensors.
struct RunPlace {
  /// In the request's list.
  size_t position = 0;
  /// Bound.
  plan::Distributed tensor;
  /// An input is filled before this section runs for the micro-batch, and a result fetched after. Null for
  /// the start or the end of the run.
  const plan::Section *section = nullptr;
  int64_t microBatch = 0;
};

std::vector<RunPlace> placesOfInputs(const plan::Program &program, const plan::RunSizes &sizes);
std::vector<RunPlace> placesOfResults(const plan::Program &program, const plan::RunSizes &sizes);

/// The outputs and the checks' values of one micro-batch.
size_t resultCount(const plan::Program &program);

} // namespace allot::runtime
