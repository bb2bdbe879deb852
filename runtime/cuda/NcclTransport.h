#pragma once

#include "runtime/Signal.h"
#include "runtime/cuda/Transport.h"

#include <nccl.h>

namespace allot::cuda {

/// What the devices of a session share in order to use NCCL.
class NcclWorld {
public:
  /// `members` are the devices that communicate, in ascending order.
  explicit NcclWorld(std::vector<int> members) : members(std::move(members)) {}

  /// The same for every device that asks about one group.
  Status idOf(const std::vector<int> &group, ncclUniqueId &id);

  const std::vector<int> members;
  /// To be notified when the backend is aborted.
  runtime::Signal wakeUp;

private:
  std::mutex mutex;
  std::map<std::vector<int>, ncclUniqueId> ids;
};

/// For devices that each have a GPU of their own.
std::unique_ptr<Transport> createNcclTransport(const Gpu &gpu, NcclWorld &world);

} // namespace allot::cuda
