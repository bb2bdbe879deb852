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
  int microBatch = 0;
};

/// What one device does in a run.
struct DeviceLoad {
  double computeSeconds = 0;
  /// In a pipeline, how long it waits between one micro-batch's section and the next, and at both ends.
  double bubbleSeconds = 0;
  double launches = 0;
  /// Of its own memory, read and written.
  double bytesMoved = 0;

  void add(const DeviceLoad &other, double times) {
    computeSeconds += times * other.computeSeconds;
    bubbleSeconds += times * other.bubbleSeconds;
    launches += times * other.launches;
    bytesMoved += times * other.bytesMoved;
  }
};

struct Timeline {
  /// The whole run, which is a little longer than its steps.
  double seconds = 0;
  /// In the order of launch. Those of one queue of one device do not overlap. They are of the devices that
  /// stand for themselves, and of a run with `microBatchCount` micro-batches.
  std::vector<SimulatedStep> steps;
  /// By device.
  std::vector<DeviceLoad> loads;
  /// For each device, the one that is simulated for it; see Symmetry.h.
  std::vector<int> standIns;
  /// A long loop soon repeats itself, so it is simulated with fewer micro-batches than it has. `seconds` and
  /// `loads` are extended to all of them.
  int64_t microBatchCount = 1;
  double simulatedSeconds = 0;
};

/// Predicts one run of `program` at the plan's largest batch. Each device has a compute queue and, if
/// transfers overlap, a transfer queue. A collective starts when all its members are ready.
///
/// `whatIf` estimates the same steps in another arithmetic than the plan's. For bf16 that takes activations
/// to be half as large, and transfers to stay as they are.
Timeline simulateTimeline(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                          std::optional<plan::Precision> whatIf = std::nullopt);

/// The same without its `steps`.
Timeline simulate(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                  std::optional<plan::Precision> whatIf = std::nullopt);

/// What all devices together send in one run, by the name of the link.
std::map<std::string, double> bytesOnLinks(const plan::Plan &plan, const plan::Program &program,
                                           const Cluster &cluster);

} // namespace allot
