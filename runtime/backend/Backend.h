#pragma once

#include "ir/plan/Plan.h"

#include <memory>

/// Returns from the enclosing function if `expression`, a Status, failed.
#define ALLOT_CHECK(expression)                                                                              \
  do {                                                                                                       \
    if (::allot::runtime::Status allotStatus = (expression); !allotStatus.ok())                              \
      return allotStatus;                                                                                    \
  } while (false)

// What the executor needs of a backend. A backend is a plug-in with its own copy of LLVM, so neither an
// llvm::Error nor an exception may cross this interface.
namespace allot::runtime {

class GpuPort;
class Ranks;

/// Success, unless it has a problem. The executor adds the device and the step to the message.
struct [[nodiscard]] Status {
  std::string problem, remedy;
  bool ok() const { return problem.empty(); }
};

enum class MemoryKind : uint8_t {
  /// On the device, filled with zeros.
  Store,
  /// On the device, with any contents.
  Arena,
  /// On the host, where `Device::copy` can reach it without blocking.
  Staging,
};

class Memory {
public:
  virtual ~Memory() = default;
  /// Aligned to `plan::bufferAlignment`.
  virtual uint8_t *address() const = 0;
};

/// Work that is ready to be submitted any number of times.
class Launch {
public:
  virtual ~Launch() = default;
};

/// A point in a queue. It is recorded again only once it has been seen complete, or everything after it has.
class Event {
public:
  virtual ~Event() = default;
};

/// Each runs its work in the order of submission. Collectives that leave the device use `Communication`.
enum class Queue : uint8_t { Compute, Communication };

enum class CopyDirection : uint8_t { ToDevice, ToHost };

/// Where one program's buffers are, on every device. Addresses last as long as the session.
struct Addresses {
  const plan::Plan &plan;
  const plan::Program &program;
  /// One for each device of the plan.
  llvm::ArrayRef<uint8_t *> stores, arenas;
  /// Whose slot to use, of a buffer that has several.
  int64_t microBatch = 0;

  Addresses inMicroBatch(int64_t other) const { return {plan, program, stores, arenas, other}; }
  const plan::Buffer &buffer(plan::BufferId id) const { return plan.buffer(program, id); }
  /// For a local device. Null if it does not hold the buffer.
  uint8_t *of(plan::BufferId id, int device) const {
    plan::Allocation place = buffer(id).slotOf(microBatch, device);
    return place.sizeBytes == 0
               ? nullptr
               : (id.space == plan::Space::Store ? stores : arenas)[device] + place.offsetBytes;
  }

  ElementType typeOf(const plan::View &view) const { return buffer(view.buffer).type; }
  /// The first element of a bound view.
  uint8_t *of(const plan::View &view, int device) const {
    return of(view.buffer, device) + view.offset.value() * sizeInBytes(typeOf(view));
  }
};

/// The sizes of a run on one device, and the largest that the plan allows there.
struct KernelBinding {
  plan::Binding run, largest;
};

/// One thread opens a device, makes every call on it, and destroys what it made and then the device itself.
/// A call may wait for other devices only if `Backend::abort` ends the wait.
class Device {
public:
  virtual ~Device() = default;

  /// Whether its memory is the host's and its work is done when `submit` returns. The executor then needs no
  /// staging and no events, and calls none of the functions for them.
  virtual bool isHost() const = 0;
  /// Whether a host device's communication queue nevertheless runs beside its thread. It then has events,
  /// though they are never polled: waiting for one on the compute queue blocks.
  virtual bool overlapsCommunication() const { return false; }
  /// Null unless it is a GPU.
  virtual GpuPort *gpuPort() { return nullptr; }

  /// `sizeBytes` is a positive multiple of `plan::bufferAlignment`.
  virtual Status allocate(MemoryKind kind, int64_t sizeBytes, std::unique_ptr<Memory> &memory) = 0;

  /// All devices call each of these once, in this order, and none before all have done what comes before it.
  virtual Status connect() { return {}; }
  virtual Status checkLinks() { return {}; }

  /// With `finishPreparing`, does all that `submit` would otherwise allocate or compile for. `step` is bound
  /// and verified, and is not kept. The operands of a matmul or a convolution are not empty, though a
  /// member's shard of a collective may be. All members prepare their collectives in one order, each on its
  /// own thread, so they can meet here to set up. No device has work queued. It may write over the arena, but
  /// not the store.
  virtual Status prepare(const plan::Step &step, const Addresses &addresses,
                         std::unique_ptr<Launch> &launch) = 0;

  /// The same for a step of the plan that is a kernel. It is not bound, and outlives the device, so that a
  /// backend can compile it once for many sizes.
  virtual Status prepareKernel(const plan::Step &step, const KernelBinding &binding,
                               const Addresses &addresses, std::unique_ptr<Launch> &launch) = 0;

  /// Follows the steps of a program, once all devices have prepared theirs.
  virtual Status finishPreparing() { return {}; }

  /// Offers launches that always follow each other on the compute queue, with no event between them. A
  /// backend that can replay them as one sets `combined`. They all last as long as it does.
  virtual Status combine(llvm::ArrayRef<Launch *> /*launches*/, std::unique_ptr<Launch> & /*combined*/) {
    return {};
  }

  /// Last, all members of each collective on the communication queue may try it out, to set up connections.
  virtual Status rehearse(Launch & /*launch*/) { return {}; }

  /// Says that variables have been written from outside, so that copies kept under `Step::keptBytes` are
  /// stale. The setup steps are submitted again before any launch that has such a copy.
  virtual void forgetKeptWeights() {}

  /// A collective touches the memory of its members only while it is at the head of all their queues.
  virtual Status submit(Queue queue, Launch &launch) = 0;

  /// Queues a copy on the compute queue. The host leaves `staged` alone until a later event is complete.
  virtual Status copy(CopyDirection /*direction*/, uint8_t * /*onDevice*/, uint8_t * /*staged*/,
                      int64_t /*sizeBytes*/) {
    return unsupported();
  }
  virtual Status createEvent(std::unique_ptr<Event> & /*event*/) { return unsupported(); }
  virtual Status record(Queue /*queue*/, Event & /*event*/) { return unsupported(); }
  /// Holds back later work on `queue` until the event's latest record is complete.
  virtual Status await(Queue /*queue*/, Event & /*event*/) { return unsupported(); }
  /// Never blocks. It also reports a failure of any work that was queued.
  virtual Status poll(Event & /*event*/, bool & /*complete*/) { return unsupported(); }
  /// An event that also notes when it completes. `secondsBetween` takes two that have.
  virtual Status createTimedEvent(std::unique_ptr<Event> & /*event*/) { return unsupported(); }
  virtual Status secondsBetween(Event & /*from*/, Event & /*to*/, double & /*seconds*/) {
    return unsupported();
  }

  /// Ends all queued work, by cancelling it after an abort. No device frees anything until all have closed.
  virtual void close() {}

private:
  static Status unsupported() { return {.problem = "the device has no queues"}; }
};

/// Where and how a session runs its plan.
struct BackendSetup {
  double deadlineSeconds = 0;
  /// For each device of the plan, the backend's number for it in the process that runs it.
  std::vector<int> ordinals;
  /// Null unless the session spans several processes. It outlives the backend.
  Ranks *ranks = nullptr;
  /// With `ranks`: this process's, and that of each device of the plan.
  int rank = 0;
  std::vector<int> deviceRanks;

  bool isLocal(int device) const { return !ranks || deviceRanks[device] == rank; }
};

/// The devices of one session. It outlives them, and any thread may call it.
class Backend {
public:
  virtual ~Backend() = default;
  /// `index` is a position in `Plan::deviceOrdinals`. Only the local devices that the plan uses are opened,
  /// all at once, each by the thread that will drive it.
  virtual Status open(int index, std::unique_ptr<Device> &device) = 0;
  /// Makes every call that waits for another device fail soon, now and from now on. It does not block.
  virtual void abort() = 0;
};

/// What a plug-in exports, under the name `backendEntryName`. The plan is verified, and outlives the backend.
/// With `setup.ranks`, all ranks call it at once.
using BackendEntry = void(const plan::Plan &plan, const BackendSetup &setup,
                          std::unique_ptr<Backend> &backend, Status &status);
/// The number changes with the layout of anything that crosses the interface.
inline constexpr const char *backendEntryName = "allotCreateBackend5";

struct DeviceInfo;
/// What a plug-in for GPUs also exports, under the name `devicesEntryName`.
using DevicesEntry = void(std::vector<DeviceInfo> &devices, Status &status);
inline constexpr const char *devicesEntryName = "allotListDevices2";

} // namespace allot::runtime
