#pragma once

#include "runtime/backend/Signal.h"
#include "runtime/cuda/MemoryBudget.h"
#include "runtime/cuda/Transport.h"

#include <nccl.h>

namespace allot::cuda {

/// Tells the communicators of a session apart.
struct CommunicatorKey {
  enum Use : uint8_t { Collectives, Messages, LinkCheck };

  std::vector<int> group;
  Use use = Collectives;

  friend auto operator<=>(const CommunicatorKey &, const CommunicatorKey &) = default;
};

/// What the devices of a session share in order to use NCCL.
class NcclWorld {
public:
  /// `members` are the devices that communicate, in ascending order.
  NcclWorld(std::vector<int> members, const Peers &peers) : members(std::move(members)), peers(peers) {}

  /// The same for every device that asks about one communicator, in any process.
  Status idOf(const CommunicatorKey &key, ncclUniqueId &id);

  const std::vector<int> members;
  /// The most that a message may use. It is set before any device opens, and all processes agree on it.
  int messageChannels = allChannels;
  /// To be notified when the backend is aborted.
  runtime::Signal wakeUp;

private:
  struct Id {
    /// Held while the id is awaited, which must not hold up those of other groups.
    std::mutex mutex;
    std::string bytes;
  };

  const Peers &peers;
  std::mutex mutex;
  std::map<CommunicatorKey, Id> ids;
};

/// NCCL takes several ranks on one GPU only from version 2.30, and only if `NCCL_MULTI_RANK_GPU_ENABLE` is 1.
bool ncclServes(const plan::Plan &plan);

std::unique_ptr<Transport> createNcclTransport(const Gpu &gpu, NcclWorld &world);

} // namespace allot::cuda
