#pragma once

#include "runtime/executor/PreparedProgram.h"

#include <map>

namespace allot::runtime {

/// Whole variables in the caller's memory, to copy in one direction.
struct VariableCopies {
  CopyDirection direction = CopyDirection::ToDevice;
  /// The CUDA event that those on a GPU wait for.
  void *gpuReady = nullptr;
  std::vector<std::pair<const plan::Variable *, uint8_t *>> onHost, onGpu;
};

/// All that a session keeps on one device. Only the device's thread uses it.
class DeviceRunner {
public:
  DeviceRunner(const plan::Plan &plan, int index, Activity &activity, bool traces)
      : plan(plan), index(index), activity(activity), traces(traces) {}

  /// Opens the device and allocates its store.
  Status open(Backend &backend, uint8_t *&storeAddress);
  Status connect();
  Status checkLinks();
  /// Runs never overlap on a device, so any program can use any arena that holds no activations.
  Status allocateArena(uint8_t *&arenaAddress);
  Status prepare(const RunTarget &target, const Addresses &addresses);
  /// Follows `prepare`, before the first run with tensors in GPU memory.
  Status prepareGpuLinks(const RunTarget &target, const Addresses &addresses);
  /// The event after which the latest such run has done with them.
  void *gpuReleased() const { return released; }
  PreparedProgram &preparedOf(const RunTarget &target) { return prepared.at(target).steps; }
  void forget(const RunTarget &target);
  void close();
  bool isHost() const { return device->isHost(); }

  /// On a host device, this is the whole run.
  Status submit(const RunRequest &run);
  /// Waits for a submitted run on any other device, and delivers its results.
  Status collect(const RunRequest &run);

  /// Waits for every run that has been submitted and not collected.
  Status settle();

  /// These are complete when they return.
  Status writeVariable(const plan::Variable &variable, const Addresses &addresses, const uint8_t *value);
  Status readVariable(const plan::Variable &variable, const Addresses &addresses, uint8_t *value);
  Status copyVariables(const VariableCopies &copies, const Addresses &addresses);

private:
  /// Staging that grows on demand, while nothing uses it.
  struct Staging {
    std::unique_ptr<Memory> memory;
    int64_t sizeBytes = 0;
    uint8_t *address() const { return memory ? memory->address() : nullptr; }
  };
  struct ProgramMemory {
    /// Enough for any batch.
    PerSlot<Staging> inputs, results;
    /// Whether its setup steps have run since a variable was last written.
    bool isSetUp = false;
  };
  struct Prepared {
    Prepared(Device &device, int index, ProgramMemory &memory, bool traces)
        : memory(memory), inputs(device, index, CopyDirection::ToDevice),
          results(device, index, CopyDirection::ToHost), steps(device, index, traces) {}
    ProgramMemory &memory;
    RunCopies inputs, results;
    PreparedProgram steps;
  };

  Status allocate(MemoryKind kind, int64_t sizeBytes, std::unique_ptr<Memory> &memory);
  Status reserve(Staging &staging, int64_t sizeBytes);
  Status allocateStaging(const plan::Program &program, ProgramMemory &memory);
  Status awaitRun(PreparedProgram &steps, int slot);
  /// Waits for all that is on the compute queue.
  Status drain();
  /// All that was computed from the variables alone is stale.
  void forgetSetup();

  const plan::Plan &plan;
  int index;
  Activity &activity;
  bool traces;
  std::unique_ptr<Device> device;
  std::unique_ptr<Memory> store;
  std::vector<std::unique_ptr<Memory>> arenas;
  Staging variableStaging;
  PerSlot<std::unique_ptr<Event>> runFinished;
  std::unique_ptr<Event> drained;
  void *released = nullptr;
  /// The program of each run that has not been collected, with its slot, oldest first.
  llvm::SmallVector<std::pair<PreparedProgram *, int>, slotCount> underWay;
  std::map<const plan::Program *, ProgramMemory> programs;
  std::map<RunTarget, Prepared> prepared;
  std::map<std::pair<const plan::Variable *, CopyDirection>, GpuLink> variableLinks;
};

} // namespace allot::runtime
