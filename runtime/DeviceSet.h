#pragma once

#include "runtime/DeviceRunner.h"

namespace allot::runtime {

/// The devices that a plan uses, driven as one from the caller's thread. The first failure closes them all,
/// and every later call repeats it.
class DeviceSet {
public:
  DeviceSet(std::shared_ptr<const plan::Plan> plan, std::unique_ptr<Backend> backend,
            const SessionOptions &options);
  DeviceSet(const DeviceSet &) = delete;
  DeviceSet &operator=(const DeviceSet &) = delete;

  /// Opens the devices, and gives the variables their initial values.
  llvm::Error open();
  /// Call it before destruction. Returns false if a device is stuck: its thread may yet wake, so this object
  /// and the memory of its runs must never be freed.
  bool close();
  llvm::Error status();

  /// Once for each program and batch, which must have been verified.
  llvm::Error prepare(const plan::Program &program, int64_t batch);
  /// `run`, and all that it points to, must stay as they are until it is finished.
  void start(const RunRequest &run);
  llvm::Error finish(const RunRequest &run);
  /// Of a finished run whose slot has not been used again. Empty unless steps are traced.
  std::vector<StepSpan> traceOf(const RunRequest &run) const;

  llvm::Error writeVariable(const plan::Variable &variable, Blob value);
  llvm::Expected<Blob> readVariable(const plan::Variable &variable);

private:
  /// Runs a task on every device, and waits. The task may outlive the call, so it borrows nothing from it.
  llvm::Error onAll(DeviceThreads::Task task);
  /// Leaves no work queued. Allocating or loading code can wait for a GPU while holding up other threads, and
  /// so deadlock with a collective that only some members have launched.
  llvm::Error settle();
  Addresses variableAddresses() const { return {*plan, noProgram, stores, {}}; }

  std::shared_ptr<const plan::Plan> plan;
  std::unique_ptr<Backend> backend;
  const plan::Program noProgram;
  /// These three have an entry for each device of the plan, used or not.
  std::vector<std::unique_ptr<DeviceRunner>> runners;
  std::vector<uint8_t *> stores, arenas;
  DeviceThreads threads;
  PerSlot<DeviceThreads::Ticket> submitted{};
  bool traces, onHost = true, hasArenas = false;
  std::optional<bool> closedCleanly;
};

} // namespace allot::runtime
