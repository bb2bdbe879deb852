#pragma once

#include "tests/cuda_double/core/Breach.h"
#include "tests/cuda_double/core/Settings.h"

#include <any>
#include <functional>
#include <memory>
#include <set>
#include <typeindex>

namespace allot::cuda_double {

struct Capture;

struct Device {
  int gpu = 0;
  size_t capacityBytes = 0, usedBytes = 0, peakBytes = 0;
  bool hasContext = false;
  std::set<int> enabledPeers;
  /// The time that its work has taken, which is what events measure.
  double busySeconds = 0;

  /// False if there is no room.
  bool reserve(size_t sizeBytes);
};

struct HostThread {
  /// Never 0, and never reused.
  uint64_t id = 0;
  int device = 0;
  int lastError = 0;
  std::shared_ptr<Capture> capture;
};

/// All that the libraries share. One lock guards it, which `runCall` takes.
class Machine {
public:
  Machine();

  const Settings settings;
  Faults faults;
  /// By ordinal.
  std::vector<Device> devices;
  std::map<std::string, long, std::less<>> callCounts;
  /// Set by a failure of queued work. As on a GPU, every later call fails.
  bool isPoisoned = false;

  /// Seeded, and below `bound`.
  uint64_t random(uint64_t bound);
  Device &device(int ordinal);
  /// The calling thread's device, which gets a context.
  int useCurrentDevice();

  /// The one `T`, made on first use.
  template <typename T> T &state() {
    std::shared_ptr<void> &slot = states[typeid(T)];
    if (!slot)
      slot = std::make_shared<T>();
    return *static_cast<T *>(slot.get());
  }

  /// Handles are never reused, so a stale one is always recognised.
  template <typename Handle, typename T> void publish(Handle *handle, std::shared_ptr<T> object) {
    Handle &result = out(handle);
    result = static_cast<Handle>(newHandle());
    handles[result] = std::move(object);
  }
  template <typename T> const std::shared_ptr<T> &lookup(const void *handle) {
    auto it = handles.find(handle);
    auto *object = it == handles.end() ? nullptr : std::any_cast<std::shared_ptr<T>>(&it->second);
    require(object != nullptr, handle, " is not a live ", T::kind);
    return *object;
  }
  template <typename T> std::shared_ptr<T> retire(const void *handle) {
    std::shared_ptr<T> object = lookup<T>(handle);
    handles.erase(handle);
    return object;
  }

private:
  static void *newHandle();

  uint64_t randomState;
  std::map<std::type_index, std::shared_ptr<void>> states;
  std::map<const void *, std::any> handles;
};

Machine &machine();
HostThread &thisThread();
void resetMachine();

/// A library's statuses for failures that all libraries have.
struct Statuses {
  int breach;
  /// 0 for calls that work whatever the state of the driver and the devices.
  int noDriver = 0, noDevice = 0, poisoned = 0;
};

/// Runs the body of an API function under the lock. Gives 0, or the status of what it threw.
int runCall(const char *function, const Statuses &statuses, const std::function<void()> &body);
void withLock(const std::function<void()> &body);

/// Blocks, letting other threads in, until `isDone`. It is a deadlock if the settings' patience runs out.
void blockUntil(const std::function<bool()> &isDone, const std::string &awaited);

} // namespace allot::cuda_double
