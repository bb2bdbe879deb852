#pragma once

#include "runtime/backend/Ranks.h"

namespace allot::cuda {

using runtime::Status;

/// How a session's devices meet those of other processes, before NCCL joins them. A wait ends on an abort.
class Peers {
public:
  Peers(const plan::Plan &plan, runtime::BackendSetup setup, const std::atomic<bool> &aborted);

  bool isLocal(int device) const { return setup.isLocal(device); }
  bool shareHost(int a, int b) const;

  /// Takes `bytes` from the process of the group's first device to the processes of the others. One thread of
  /// each calls it. `group` is the devices of a collective, or all that communicate.
  Status spread(const std::vector<int> &group, std::string &bytes) const;
  /// Returns once the thread of `other`, a device of another process, has called it too.
  Status meet(int own, int other) const;

  const runtime::BackendSetup setup;

private:
  const std::atomic<bool> &aborted;
  std::map<std::vector<int>, runtime::Channel> groupChannels;
  /// For all that communicate. The channels of pairs follow it.
  runtime::Channel everyoneChannel;
};

/// Whether devices of different processes compute one and the same step, of those that count.
bool replicatesAcrossRanks(const plan::Plan &plan, const runtime::BackendSetup &setup,
                           llvm::function_ref<bool(const plan::Step &)> counts);

} // namespace allot::cuda
