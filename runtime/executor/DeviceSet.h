#pragma once

#include "runtime/executor/OtherRanks.h"

#include <deque>
#include <set>

namespace allot::runtime {

/// This process's share of the devices that a plan uses, driven as one from the caller's thread. The first
/// failure closes them all, and every later call repeats it.
class DeviceSet {
public:
  DeviceSet(std::shared_ptr<const plan::Plan> plan, std::unique_ptr<Backend> backend,
            const SessionOptions &options, BackendSetup setup);
  DeviceSet(const DeviceSet &) = delete;
  DeviceSet &operator=(const DeviceSet &) = delete;

  /// Opens the devices, and gives the variables their initial values.
  llvm::Error open();
  /// Call it before destruction. Returns false if a device is stuck, or messages are under way: its thread
  /// may yet wake, or they arrive, so this object and the memory of its runs must never be freed.
  bool close();
  llvm::Error status();
  bool hasFailed() const { return threads.hasFailed(); }

  /// Makes sure that each device has that many.
  llvm::Error allocateArenas(int count);
  /// For a program and batch that have been verified. It does its work only once, and may then write over the
  /// arena.
  llvm::Error prepare(const RunTarget &target);
  /// Frees what `prepare` made, for a target of no unfinished run. `isLastAtItsSizes` says that no other
  /// arena has its program prepared for those sizes.
  llvm::Error forget(const RunTarget &target, bool isLastAtItsSizes);
  /// Follows `prepare`, before a run with tensors in GPU memory. It does its work only once.
  llvm::Error prepareGpuLinks(const RunTarget &target);
  /// `run`, and all that it points to, must stay as they are until it is finished.
  void start(const RunRequest &run);
  /// Waits until such a run has been queued, and gives each device's `gpuReleased`.
  llvm::Error awaitQueued(const RunRequest &run, std::vector<void *> &released);
  llvm::Error finish(const RunRequest &run);
  /// Of a finished run whose slot has not been used again. Empty unless steps are traced.
  llvm::Expected<std::vector<StepSpan>> traceOf(const RunRequest &run);

  llvm::Error writeVariable(const plan::Variable &variable, Blob value);
  llvm::Expected<Blob> readVariable(const plan::Variable &variable);
  llvm::Error copyVariables(VariableCopies copies);

  const BackendSetup setup;

private:
  /// Runs a task on every device, and waits. The task may outlive the call, so it borrows nothing from it.
  llvm::Error onAll(DeviceThreads::Task task);
  /// Leaves no work queued. Allocating or loading code can wait for a GPU while holding up other threads, and
  /// so deadlock with a collective that only some members have launched.
  llvm::Error settle();
  /// Does nothing in a session of one process. A failure counts as a device's.
  llvm::Error withOthers(llvm::function_ref<Status(OtherRanks &)> work);
  llvm::Error meetOthers(const llvm::Twine &task);
  Addresses addressesOf(const RunTarget &target) const {
    return {*plan, *target.program, stores, arenas[target.arena]};
  }
  Addresses variableAddresses() const { return {*plan, noProgram, stores, {}}; }

  std::shared_ptr<const plan::Plan> plan;
  std::unique_ptr<Backend> backend;
  const plan::Program noProgram;
  /// These two, and each of `arenas`, have an entry for each device of the plan, used or not.
  std::vector<std::unique_ptr<DeviceRunner>> runners;
  std::vector<uint8_t *> stores;
  std::deque<std::vector<uint8_t *>> arenas;
  DeviceThreads threads;
  std::optional<OtherRanks> others;
  std::set<RunTarget> prepared, withGpuLinks;
  PerSlot<DeviceThreads::Ticket> submitted{};
  bool traces, onHost = true;
  std::optional<bool> closedCleanly;
};

} // namespace allot::runtime
