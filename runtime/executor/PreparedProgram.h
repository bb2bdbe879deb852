#pragma once

#include "runtime/executor/DeviceThreads.h"
#include "runtime/executor/RunCopies.h"
#include "runtime/executor/Session.h"

namespace allot::runtime {

/// Runs that are under way at once use different slots, and so different events and staging.
inline constexpr int slotCount = Session::maxStartedRuns;
template <class T> using PerSlot = std::array<T, slotCount>;

/// Polls until the event is complete, or any device fails.
Status awaitOnHost(Device &device, Event &event, const Activity &activity);

/// One device's share of a program at one batch, ready to run. It starts after all earlier work on the
/// compute queue, and later work on that queue follows all of it. Its loops are unrolled, and micro-batches
/// that have the same slots and size share their launches.
class PreparedProgram {
public:
  PreparedProgram(Device &device, int index, bool traces)
      : device(device), deviceIndex(index), onHost(device.isHost()),
        hasEvents(!onHost || device.overlapsCommunication()), traces(traces) {}

  /// The three phases of `Device`'s preparation. No device starts one before all have ended the last.
  Status prepare(const Addresses &addresses, const plan::RunSizes &sizes, const RunCopies &inputs,
                 const RunCopies &results, Activity &activity);
  Status finishPreparing(Activity &activity);
  Status rehearse(Activity &activity);

  /// Leaves out the program's setup steps unless `setsUp`. `copy` queues one micro-batch's inputs or results.
  Status submit(int slot, bool setsUp, llvm::function_ref<Status(const RunCopies::Group &)> copy,
                Activity &activity);
  /// Follows the progress of a submitted run to its end. Not for a host device.
  Status await(int slot, Activity &activity);
  /// The steps of the slot's last run, which has ended, but for the setup steps. Devices without events share
  /// a clock; others start from 0.
  void appendTrace(int slot, std::vector<StepSpan> &spans) const;

private:
  /// The begin or the end of a traced launch.
  struct Instant {
    /// Null on a device without events.
    std::unique_ptr<Event> event;
    double seconds = 0;
  };

  /// A step, bound to its sizes and addresses.
  struct BoundStep {
    std::string description;
    Queue queue = Queue::Compute;
    std::unique_ptr<Launch> launch;
    /// In the program.
    int position = 0;
    bool isSetup = false;
  };

  /// A step, a group of copies, or the start or the end of the run.
  struct Operation {
    const char *description = nullptr;
    Queue queue = Queue::Compute;
    const BoundStep *step = nullptr;
    const RunCopies::Group *copies = nullptr;
    /// Whether it is the first of a section or of the steps between loops.
    bool startsVisit = false;
    /// The position of an operation on the other queue.
    std::optional<size_t> waitsFor;
    /// Recorded after the launch; null where nothing needs it.
    PerSlot<std::unique_ptr<Event>> events;
    /// Replays this launch and the following ones, `combinedCount` in all.
    Launch *combined = nullptr;
    size_t combinedCount = 1;
    PerSlot<Instant> begins, ends;

    Activity::Kind kind() const { return queue == Queue::Compute ? Activity::Alone : Activity::WithOthers; }
  };

  /// Leaves `bound` null if the step has nothing to do at these sizes.
  Status bindStep(int position, const Addresses &addresses, const plan::RunSizes &sizes, Activity &activity,
                  const BoundStep *&bound);
  Status createEvents();
  Status combineLaunches();
  Status mark(Queue queue, Instant &instant);
  Status readMarks(int slot);

  Device &device;
  int deviceIndex;
  bool onHost, hasEvents, traces;
  /// In the order of their first use. Activities refer to their descriptions, so they never move.
  std::deque<BoundStep> steps;
  std::vector<Operation> operations;
  /// Null where the device cannot replay those launches as one.
  std::map<std::vector<Launch *>, std::unique_ptr<Launch>> combinations;
};

} // namespace allot::runtime
