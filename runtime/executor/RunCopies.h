#pragma once

#include "ir/plan/Footprint.h"
#include "runtime/executor/RunRequest.h"
#include "runtime/transfer/GpuLink.h"
#include "runtime/transfer/HostLink.h"

#include <map>

namespace allot::runtime {

/// One device's copies of a run's inputs, or of its results. They go in groups: one for the run as a whole,
/// and one for each section and micro-batch that has any, so the device never holds the rows of the whole
/// batch.
class RunCopies {
public:
  struct Group {
    HostLink host;
    CopyDirection direction;
    std::optional<GpuLink> gpu;
    std::vector<RunPlace> places;
    plan::Footprint footprint;
    int64_t stagingOffset = 0;
  };

  RunCopies(Device &device, int index, CopyDirection direction)
      : device(device), deviceIndex(index), direction(direction) {}

  void prepare(std::vector<RunPlace> places, const Addresses &addresses);
  /// Follows `prepare`, before the first run with tensors in GPU memory.
  Status prepareForGpu(const Addresses &addresses);

  /// Null if there is nothing to copy at that point. A null section is the start or the end of the run.
  const Group *find(const plan::Section *section, int64_t microBatch = 0) const;

  /// Queues a group's copies. On a host device they are then done.
  static Status start(const Group &group, const RunRequest &run, uint8_t *staging);
  /// Delivers the results, once the compute queue has passed the end of the run.
  void finish(const RunRequest &run, const uint8_t *staging) const;

private:
  Device &device;
  int deviceIndex;
  CopyDirection direction;
  /// By the section's first step, or -1, and then by micro-batch.
  std::map<std::pair<int, int64_t>, Group> groups;
};

} // namespace allot::runtime
