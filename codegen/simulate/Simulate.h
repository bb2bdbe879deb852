#pragma once

#include "ir/cluster/Cluster.h"
#include "ir/cluster/Work.h"
#include "ir/plan/Plan.h"

namespace allot {

/// One step on one device, in seconds from the start of the run.
struct SimulatedStep {
  /// Where transfers do not overlap, they are on the compute queue too.
  enum Queue : uint8_t { Compute, Transfer };

  /// Its index in the program.
  int step = 0;
  int device = 0;
  Queue queue = Compute;
  double beginSeconds = 0, endSeconds = 0;
};

/// What one device does in a run.
struct DeviceLoad {
  double computeSeconds = 0;
  int64_t launches = 0;
  /// Of its own memory, read and written.
  double bytesMoved = 0;
};

struct Timeline {
  /// The whole run, which is a little longer than its steps.
  double seconds = 0;
  /// By step, and then by device. Those of one queue of one device do not overlap.
  std::vector<SimulatedStep> steps;
  /// By device.
  std::vector<DeviceLoad> loads;
};

/// Predicts one run of `program` at the plan's largest batch. Each device has a compute queue and, if
/// transfers overlap, a transfer queue. A collective starts when all its members are ready.
///
/// `whatIf` estimates the same steps in another arithmetic than the plan's. For bf16 that takes activations
/// to be half as large, and transfers to stay as they are.
Timeline simulateTimeline(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                          std::optional<plan::Precision> whatIf = std::nullopt);

/// The timeline's `seconds`.
double simulate(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                std::optional<plan::Precision> whatIf = std::nullopt);

} // namespace allot
