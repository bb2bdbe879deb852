#pragma once

#include "ir/support/Error.h"
#include "runtime/backend/Backend.h"
#include "runtime/backend/Signal.h"

#include <array>
#include <deque>
#include <functional>
#include <thread>

namespace allot::runtime {

/// What one device's thread is doing, for deadlines and for messages.
class Activity {
public:
  /// Work that needs no other device cannot deadlock, so it is given far longer.
  enum Kind : uint8_t { Alone, WithOthers };

  explicit Activity(const std::atomic<bool> &failed) : failed(failed) {}

  /// Counts as progress. `description` must last until the next call, or until the threads have stopped.
  void begin(const char *description, Kind newKind) {
    what.store(description, std::memory_order_release);
    kind.store(newKind, std::memory_order_relaxed);
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  /// Fails once any device has.
  Status checkRunning() const { return failed ? Status{.problem = "stopped"} : Status{}; }

private:
  friend class DeviceThreads;
  const std::atomic<bool> &failed;
  std::atomic<const char *> what = "starting";
  std::atomic<Kind> kind = WithOthers;
  std::atomic<uint64_t> count = 0;
};

/// A thread for each device. All run the same tasks in the same order, until one fails; then the backend is
/// aborted and the rest are skipped. The one thread that posts tasks enforces the deadline while it waits.
class DeviceThreads {
public:
  using Task = std::function<Status(int device, Activity &activity)>;
  using Ticket = uint64_t;

  /// `ranks` is null unless the devices also work with those of other processes.
  DeviceThreads(Backend &backend, double deadlineSeconds, Ranks *ranks)
      : backend(backend), deadlineSeconds(deadlineSeconds), ranks(ranks) {}

  void start(llvm::ArrayRef<int> devices);
  /// At most `capacity` tasks may be unfinished.
  Ticket post(Task task) { return post(std::move(task), /*evenAfterFailure=*/false); }
  /// Returns once every thread has finished the task, or on a failure, as passing the deadline is.
  void wait(Ticket ticket);

  /// Only the first failure counts.
  void fail(std::string place, Status status);
  bool hasFailed() const { return failed; }
  /// The first failure, if there was one.
  llvm::Error failure();

  /// Runs each of `lastTasks` on all threads, whether or not one has failed, and ends the threads. Returns
  /// false if one is stuck: then this object, and all that its tasks use, must never be destroyed.
  bool stop(llvm::ArrayRef<Task> lastTasks);

private:
  static constexpr size_t capacity = 8;

  struct alignas(cacheLineBytes) Worker {
    Worker(int device, const std::atomic<bool> &failed) : device(device), activity(failed) {}
    int device;
    std::thread thread;
    std::atomic<Ticket> finished = 0;
    alignas(cacheLineBytes) Activity activity;
  };
  struct Entry {
    Task task;
    bool evenAfterFailure = false;
  };

  Ticket post(Task task, bool evenAfterFailure);
  void work(Worker &worker);
  /// False if the deadline passes, or else, if `untilFailure`, on any failure.
  bool await(Ticket ticket, bool untilFailure, double limitSeconds);

  Backend &backend;
  double deadlineSeconds;
  Ranks *ranks;
  std::deque<Worker> workers;
  std::array<Entry, capacity> entries;
  std::atomic<Ticket> posted = 0;
  std::atomic<bool> failed = false, ending = false;
  Signal taskPosted, taskFinished;

  std::mutex failureMutex;
  std::string failurePlace;
  Status failureStatus;
};

} // namespace allot::runtime
