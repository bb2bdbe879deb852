#pragma once

#include "runtime/cuda/CopyTransport.h"
#include "runtime/cuda/EngineChoices.h"
#include "runtime/cuda/LinkCheck.h"
#include "runtime/cuda/NcclTransport.h"

namespace allot::cuda {

/// What the devices of one session share. It outlives them.
struct Shared {
  Shared(const plan::Plan &plan, const runtime::BackendSetup &setup, const std::vector<int> &communicating,
         const FileCache &cache, double linkLimitSeconds)
      : plan(plan), peers(plan, setup, aborted), engineChoices(cache, !replicatesConvolutions(plan, setup)),
        nccl(communicating, peers), mailboxes(setup.ordinals),
        links(plan, peers, communicating, linkLimitSeconds) {}

  const plan::Plan &plan;
  std::atomic<bool> aborted = false;
  Peers peers;
  EngineChoices engineChoices;
  NcclWorld nccl;
  Mailboxes mailboxes;
  Links links;
};

/// Sets `device` even if it then fails to open, so that it is closed with the others.
Status openDevice(int index, const runtime::DeviceInfo &info, Shared &shared, Kernels kernels,
                  std::unique_ptr<runtime::Device> &device);

} // namespace allot::cuda
