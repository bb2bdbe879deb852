#pragma once

#include "runtime/HostLink.h"
#include "runtime/Schedule.h"

#include <map>

namespace allot::runtime {

/// One run, as the devices see it.
struct RunRequest {
  const plan::Program *program = nullptr;
  int64_t batch = 0;
  int slot = 0;
  /// The bytes of each of the program's inputs.
  std::vector<const uint8_t *> inputs;
  /// Room for each of its outputs, and then for the value of each check on each of the check's devices.
  std::vector<uint8_t *> results;
};

/// All that a session keeps on one device. Only the device's thread uses it.
class DeviceRunner {
public:
  DeviceRunner(const plan::Plan &plan, int index, Activity &activity)
      : plan(plan), index(index), activity(activity) {}

  /// Opens the device and allocates its store.
  Status open(Backend &backend, uint8_t *&storeAddress);
  Status allocateArena(const plan::Program &program, uint8_t *&arenaAddress);
  Status prepare(const Addresses &addresses, int64_t batch);
  void close();
  bool isHost() const { return device->isHost(); }

  /// On a host device, this is the whole run.
  Status submit(const RunRequest &run);
  /// Waits for a submitted run on any other device, and delivers its results.
  Status collect(const RunRequest &run);

  /// These follow all submitted runs, and are complete when they return.
  Status writeVariable(const plan::Variable &variable, const Addresses &addresses, const Blob &value);
  Status readVariable(const plan::Variable &variable, const Addresses &addresses, uint8_t *value);

private:
  /// Staging that grows on demand, while nothing uses it.
  struct Staging {
    std::unique_ptr<Memory> memory;
    int64_t sizeBytes = 0;
    uint8_t *address() const { return memory ? memory->address() : nullptr; }
  };
  struct ProgramMemory {
    std::unique_ptr<Memory> arena;
    /// Enough for any batch.
    PerSlot<Staging> inputs, results;
  };
  struct Prepared {
    Prepared(Device &device, int index, ProgramMemory &memory)
        : memory(memory), inputs(device, index, CopyDirection::ToDevice),
          results(device, index, CopyDirection::ToHost), schedule(device, index) {}
    ProgramMemory &memory;
    HostLink inputs, results;
    Schedule schedule;
  };

  Status allocate(MemoryKind kind, int64_t sizeBytes, std::unique_ptr<Memory> &memory);
  Status reserve(Staging &staging, int64_t sizeBytes);
  Status allocateStaging(const plan::Program &program, ProgramMemory &memory);
  /// Waits for all that is on the compute queue.
  Status drain();

  const plan::Plan &plan;
  int index;
  Activity &activity;
  std::unique_ptr<Device> device;
  std::unique_ptr<Memory> store;
  Staging variableStaging;
  PerSlot<std::unique_ptr<Event>> runFinished;
  std::unique_ptr<Event> drained;
  std::map<const plan::Program *, ProgramMemory> programs;
  std::map<std::pair<const plan::Program *, int64_t>, Prepared> prepared;
};

} // namespace allot::runtime
