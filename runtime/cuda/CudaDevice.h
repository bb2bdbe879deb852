#pragma once

#include "runtime/cuda/CopyTransport.h"
#include "runtime/cuda/EngineChoices.h"
#include "runtime/cuda/LinkCheck.h"
#include "runtime/cuda/NcclTransport.h"

namespace allot::cuda {

template <class Work> bool is(const plan::Step &step) { return std::holds_alternative<Work>(step.work); }

/// What the devices of one session share. It outlives them.
struct Shared {
  Shared(const plan::Plan &plan, const runtime::BackendSetup &setup, const std::vector<int> &communicating,
         const FileCache &cache, double linkLimitSeconds)
      : plan(plan), peers(plan, setup, aborted),
        convolutionChoices(cache, !replicatesAcrossRanks(plan, setup, is<plan::Convolution>)),
        matmulChoices(cache, !replicatesAcrossRanks(plan, setup, is<plan::Matmul>)),
        nccl(communicating, peers), mailboxes(setup.ordinals),
        links(plan, peers, communicating, linkLimitSeconds) {}

  const plan::Plan &plan;
  std::atomic<bool> aborted = false;
  Peers peers;
  EngineChoices convolutionChoices, matmulChoices;
  NcclWorld nccl;
  Mailboxes mailboxes;
  Links links;
};

/// Sets `device` even if it then fails to open, so that it is closed with the others.
Status openDevice(int index, const runtime::DeviceInfo &info, Shared &shared, Kernels kernels,
                  std::unique_ptr<runtime::Device> &device);

} // namespace allot::cuda
