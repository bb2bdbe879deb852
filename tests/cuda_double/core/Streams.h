#pragma once

#include "tests/cuda_double/core/Machine.h"
#include "tests/cuda_double/core/Memory.h"

#include <optional>

namespace allot::cuda_double {

struct Stream;

/// The moment when a stream has finished its first `position` pieces of work. The default has always passed.
struct Mark {
  Stream *stream = nullptr;
  uint64_t position = 0;

  bool hasPassed() const;
};

/// The marks that are certain to precede something, whatever the order of execution.
using History = std::vector<Mark>;

struct Work {
  std::string name;
  std::vector<Access> accesses;
  /// May throw a `Breach`, which poisons the machine.
  std::function<void()> run;
  /// If set, the work holds up its stream until this gives true.
  std::function<bool()> isReady;
  /// If set, gives marks without which the work cannot become ready.
  std::function<std::vector<Mark>()> needs;
};

struct Stream {
  static constexpr const char *kind = "stream";

  struct Queued {
    std::shared_ptr<const Work> work;
    std::vector<std::shared_ptr<Allocation>> allocations;
    /// Of the pinned memory that the work reads, where only the host could change it.
    std::vector<std::pair<Access, size_t>> checksums;
  };

  size_t number = 0;
  int device = 0;
  std::deque<Queued> queue;
  /// Counts of work: queued, run, and known by the host to have run.
  uint64_t issued = 0, finished = 0, observed = 0;
  /// What precedes the next work, apart from this stream's own.
  History history;
  std::shared_ptr<Capture> capture;
  size_t captureLane = 0;
  /// NCCL calls that returned `ncclInProgress`, and have not been polled to success.
  int unsettledNcclCalls = 0;

  Mark end() { return {this, issued}; }
  /// The history of the next work.
  History fullHistory();
  bool follows(Mark mark) const;
};

/// Work recorded from streams. Each stream that took part is a lane; lane 0 began it.
struct Capture {
  static constexpr const char *kind = "graph";

  /// Work, or else a wait for what an earlier step's lane had done up to that step.
  struct Step {
    size_t lane;
    std::shared_ptr<const Work> work;
    std::optional<size_t> awaitedStep;
  };

  std::vector<Stream *> lanes;
  std::vector<Step> steps;
  bool isInvalid = false;
};

/// Streams last as long as the machine, so that marks stay valid.
std::shared_ptr<Stream> createStream(int device);
/// Refuses the default streams.
Stream &findStream(const void *handle);
/// Also requires that it belongs to the current device.
Stream &findLaunchStream(const void *handle);

/// Queues or captures work. Requires that its memory is valid, and that no unordered work conflicts with it.
void submit(Stream &stream, std::shared_ptr<const Work> work);
void submit(Stream &stream, Work work);
void submitWait(Stream &stream, const History &history);

/// Runs some work, of any streams, in a random order. If the marks have then passed, gives true, and from
/// then on they precede all new work.
bool poll(const History &history);
/// Runs work until the marks pass, and gives true, or until nothing can run.
bool runUntil(const History &history);
History deviceHistory(int device);
History allocationHistory(const Allocation &allocation);

void requireNoCapture();
void requireSettled(const Stream &stream);

/// A cuBLASLt or cuDNN handle, which belongs to a device and has scratch memory of its own.
struct LibraryHandle {
  LibraryHandle();
  /// Submits work that needs the handle.
  void submit(Stream &stream, Work work);

  int device;
  Mark lastUse;
};

} // namespace allot::cuda_double
