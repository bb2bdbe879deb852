#pragma once

#include "runtime/executor/DeviceThreads.h"
#include "runtime/executor/Session.h"

namespace allot::runtime {

/// Runs that are under way at once use different slots, and so different events and staging.
inline constexpr int slotCount = Session::maxStartedRuns;
template <class T> using PerSlot = std::array<T, slotCount>;

/// Polls until the event is complete, or any device fails.
Status awaitOnHost(Device &device, Event &event, const Activity &activity);

/// One device's share of a program at one batch, ready to run. It starts after all earlier work on the
/// compute queue, and later work on that queue follows all of it.
class PreparedProgram {
public:
  PreparedProgram(Device &device, int index, bool traces)
      : device(device), deviceIndex(index), onHost(device.isHost()),
        hasEvents(!onHost || device.overlapsCommunication()), traces(traces) {}

  /// The three phases of `Device`'s preparation. No device starts one before all have ended the last.
  Status prepare(const Addresses &addresses, const plan::RunSizes &sizes, Activity &activity);
  Status finishPreparing(Activity &activity);
  Status rehearse(Activity &activity);

  /// Leaves out the program's setup steps unless `setsUp`.
  Status submit(int slot, bool setsUp, Activity &activity);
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

  struct Operation {
    std::string description;
    Queue queue = Queue::Compute;
    /// Null for the start and the end of the run.
    std::unique_ptr<Launch> launch;
    /// The position of an operation on the other queue.
    std::optional<size_t> waitsFor;
    /// Recorded after the launch; null where nothing needs it.
    PerSlot<std::unique_ptr<Event>> events;
    /// Replays this launch and the following ones, `combinedCount` in all.
    std::unique_ptr<Launch> combined;
    size_t combinedCount = 1;
    /// The launch's position in the program.
    int step = 0;
    bool isSetup = false;
    PerSlot<Instant> begins, ends;

    Activity::Kind kind() const { return queue == Queue::Compute ? Activity::Alone : Activity::WithOthers; }
  };

  Status createEvents();
  Status combineLaunches();
  Status mark(Queue queue, Instant &instant);
  Status readMarks(int slot);

  Device &device;
  int deviceIndex;
  bool onHost, hasEvents, traces;
  /// Activities refer to their descriptions, so they never move.
  std::deque<Operation> operations;
};

} // namespace allot::runtime
