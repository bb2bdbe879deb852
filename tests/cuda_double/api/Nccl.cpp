// NCCL's communicators and groups.
#include "tests/cuda_double/api/NcclExchange.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

using namespace allot::cuda_double;

namespace {

using Communicators = std::vector<std::shared_ptr<Communicator>>;

struct Group {
  int depth = 0;
  uint64_t number = 0;
  Communicators joining;
  std::vector<NcclCall> calls;
};

struct Nccl {
  /// By the process and the number in their unique ids.
  std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<Clique>> cliques;
  /// By thread.
  std::map<uint64_t, Group> groups;
};

Group &thisGroup() { return machine().state<Nccl>().groups[thisThread().id]; }

/// Works on a poisoned machine too, which must stop neither an abort nor the query that leads to one.
ncclResult_t call(const std::function<void()> &body, const char *function = __builtin_FUNCTION()) {
  return ncclResult_t(
      runCall(function, {ncclInvalidUsage, ncclUnhandledCudaError, ncclUnhandledCudaError}, body));
}

void meetPeers(Clique &clique) {
  std::map<int, int> gpus;
  for (const auto &[rank, member] : clique.members)
    gpus[rank] = machine().device(member.device).gpu;
  clique.peers.meet(gpus, clique.size);
  for (const auto &[peerRank, peer] : clique.peers.members())
    for (const auto &[rank, gpu] : gpus) {
      clique.isBroken |= peer.gpu == gpu || peer.rankCount != clique.size;
      require(peer.gpu != gpu, "ranks ", rank, " and ", peerRank, " are both on GPU ", gpu);
      require(peer.rankCount == clique.size, "the ranks disagree on their number");
    }
}

bool hasAllRanks(const Communicator &communicator) {
  Clique &clique = *communicator.clique;
  auto isWhole = [&] {
    return std::cmp_equal(clique.members.size() + clique.peers.members().size(), clique.size);
  };
  if (!isWhole())
    meetPeers(clique);
  return isWhole();
}

ncclResult_t errorOf(const Communicator &communicator) {
  return machine().isPoisoned            ? ncclUnhandledCudaError
         : communicator.clique->isBroken ? ncclInvalidUsage
                                         : communicator.error;
}

void requireOwnThread(const Communicator &communicator) {
  require(!communicator.groupThread || communicator.groupThread == thisThread().id,
          "another thread is using the communicator");
}

const std::shared_ptr<Communicator> &findUsable(ncclComm_t handle) {
  const std::shared_ptr<Communicator> &communicator = machine().lookup<Communicator>(handle);
  requireOwnThread(*communicator);
  if (ncclResult_t error = errorOf(*communicator))
    throw Outcome{error};
  require(communicator->isReady && !communicator->pollsLeft,
          "the communicator's last call is in progress; poll ncclCommGetAsyncError to success first");
  return communicator;
}

void settle(Communicator &communicator) {
  communicator.pollsLeft = 0;
  if (Stream *stream = std::exchange(communicator.unsettledStream, nullptr))
    --stream->unsettledNcclCalls;
}

void startProgress(Communicator &communicator) { communicator.pollsLeft = 1 + machine().random(3); }

void joinCliques(const Communicators &joining, Caller caller) {
  for (const std::shared_ptr<Communicator> &communicator : joining) {
    Clique &clique = *communicator->clique;
    clique.isBroken |= clique.members.contains(communicator->rank);
    require(!clique.members.contains(communicator->rank), "rank ", communicator->rank, " joins twice");
    for (const auto &[rank, member] : clique.members) {
      clique.isBroken |= member.seat == communicator->seat;
      require(member.seat != communicator->seat, "two ranks are on device ", member.device);
      requireOneGroup(caller, member.caller);
    }
    if (machine().faults.strikesDevice("init-fails", communicator->device))
      communicator->error = ncclUnhandledCudaError;
    else if (!machine().faults.strikesDevice("init-hangs", communicator->device))
      clique.members[communicator->rank] = {communicator->device, caller, communicator->seat};
    meetPeers(clique);
  }
  bool isInProgress = false;
  for (const std::shared_ptr<Communicator> &communicator : joining) {
    if (!communicator->isBlocking) {
      startProgress(*communicator);
      isInProgress = true;
      continue;
    }
    blockUntil([&] { return hasAllRanks(*communicator) || errorOf(*communicator); },
               "a rank that never joins");
    if (ncclResult_t error = errorOf(*communicator))
      throw Outcome{error};
    communicator->isReady = true;
  }
  if (isInProgress)
    throw Outcome{ncclInProgress};
}

/// What NCCL allocates when a call first uses a connection: buffers for each channel and each direction. A
/// message connects its peer, and a collective both neighbours in the ring.
size_t bytesToConnect(const NcclCall &queued) {
  constexpr size_t oneWayBytes = 6 << 20;
  Communicator &communicator = *queued.communicator;
  bool isMessage = queued.pattern == Pattern::Send || queued.pattern == Pattern::Recv;
  if (!communicator.connections.emplace(isMessage ? queued.other : -1, queued.pattern == Pattern::Send)
           .second)
    return 0;
  // The slowest link among the ranks decides.
  Links links = machine().settings.links;
  unsigned channels = links == Links::NvSwitch                                   ? 32
                      : links == Links::NvLink && communicator.clique->size == 2 ? 8
                                                                                 : 2;
  return (isMessage ? 1 : 2) * oneWayBytes * std::min(channels, std::bit_ceil(communicator.mostChannels));
}

void launchCalls(const std::vector<NcclCall> &calls, Caller caller) {
  std::map<int, std::vector<NcclCall>> byDevice;
  bool isSlow = machine().faults.strikes("in-progress") || machine().random(8) == 0;
  for (const NcclCall &queued : calls) {
    Communicator &communicator = *queued.communicator;
    byDevice[communicator.device].push_back(queued);
    size_t connectionBytes = bytesToConnect(queued);
    if (connectionBytes == 0)
      continue;
    if (!machine().device(communicator.device).reserve(connectionBytes))
      throw Outcome{communicator.error = ncclUnhandledCudaError};
    communicator.reservedBytes += connectionBytes;
    isSlow = true;
  }
  for (const auto &[device, ownCalls] : byDevice)
    submitCalls(ownCalls, caller);
  bool isInProgress = false;
  for (const NcclCall &queued : calls)
    if (Communicator &communicator = *queued.communicator;
        isSlow && !communicator.isBlocking && !communicator.unsettledStream) {
      startProgress(communicator);
      communicator.unsettledStream = queued.stream;
      ++queued.stream->unsettledNcclCalls;
      isInProgress = true;
    }
  if (isInProgress)
    throw Outcome{ncclInProgress};
}

/// Carries out what the thread has gathered, unless a group is still open.
void flush(Group &group) {
  if (group.depth)
    return;
  Caller caller{thisThread().id, ++group.number};
  Communicators joining = std::exchange(group.joining, {});
  std::vector<NcclCall> calls = std::exchange(group.calls, {});
  for (const NcclCall &queued : calls)
    queued.communicator->groupThread = 0;
  require(joining.empty() || calls.empty(), "initialisation and collectives share a group");
  if (!joining.empty())
    joinCliques(joining, caller);
  if (!calls.empty())
    launchCalls(calls, caller);
}

ncclResult_t enqueue(NcclCall queued, ncclComm_t comm, cudaStream_t stream,
                     const char *function = __builtin_FUNCTION()) {
  auto body = [&] {
    queued.communicator = findUsable(comm);
    queued.stream = &findStream(stream);
    require(!queued.communicator->isFinalized, "the communicator is finalised");
    checkCall(queued);
    // As in NCCL, an empty collective is dropped without the other ranks' knowledge.
    if (!queued.count && queued.pattern != Pattern::Send && queued.pattern != Pattern::Recv)
      return;
    queued.communicator->groupThread = thisThread().id;
    thisGroup().calls.push_back(queued);
    flush(thisGroup());
  };
  return call(body, function);
}

void retire(ncclComm_t handle) {
  std::shared_ptr<Communicator> communicator = machine().retire<Communicator>(handle);
  communicator->isAborted = true;
  settle(*communicator);
  machine().device(communicator->device).usedBytes -= communicator->reservedBytes;
  // The open exchanges and their communicators own each other.
  if (--communicator->clique->liveCount == 0)
    communicator->clique->open.clear();
  forgetOrder(*communicator->clique);
  communicator->clique->peers.leave(communicator->rank, communicator->clique->size);
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
  switch (result) {
  case ncclSuccess:
    return "no error";
  case ncclUnhandledCudaError:
    return "unhandled cuda error";
  case ncclInvalidUsage:
    return "invalid usage";
  case ncclInProgress:
    return "NCCL operation in progress";
  default:
    return "unknown result code";
  }
}

const char *ncclGetLastError(ncclComm_t) { return lastBreach(); }

ncclResult_t ncclGetVersion(int *version) {
  return ncclResult_t(runCall(__func__, {ncclInvalidUsage}, [&] {
    out(version) = machine().faults.strikes("nccl-2.30") ? NCCL_VERSION(2, 30, 4) : NCCL_VERSION(2, 28, 9);
  }));
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  return call([&] {
    auto &cliques = machine().state<Nccl>().cliques;
    Peers::Id id = Peers::Id::make(cliques.size() + 1);
    cliques[{id.process, id.number}] = std::make_shared<Clique>(Clique{.peers = Peers(id)});
    std::memcpy(&(out(uniqueId) = {}), &id, sizeof id);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
  return call([&] {
    requireNoCapture();
    Peers::Id id;
    std::memcpy(static_cast<void *>(&id), &commId, sizeof id);
    auto &cliques = machine().state<Nccl>().cliques;
    std::pair key(id.process, id.number);
    require(cliques.contains(key) || (id.process && id.number && !id.isOwn()),
            "the id did not come from ncclGetUniqueId");
    if (!cliques.contains(key))
      cliques[key] = std::make_shared<Clique>(Clique{.peers = Peers(id)});
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    require(!config || (config->magic == initial.magic && config->size == initial.size),
            "the configuration did not start from NCCL_CONFIG_INITIALIZER");
    const std::shared_ptr<Clique> &clique = cliques[key];
    require(rank >= 0 && rank < nranks, "there is no rank ", rank, " among ", nranks);
    require(!clique->size || clique->size == nranks, "the ranks disagree on their number");
    clique->size = nranks;
    auto communicator = std::make_shared<Communicator>(clique, rank, machine().useCurrentDevice(),
                                                       !config || config->blocking);
    if (const char *shares = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
        shares && shares == std::string("1") && machine().faults.strikes("nccl-2.30"))
      communicator->seat = -static_cast<int>(thisThread().id);
    if (config && config->maxCTAs != NCCL_CONFIG_UNDEF_INT) {
      require(config->maxCTAs > 0, "maxCTAs is not positive");
      communicator->mostChannels = config->maxCTAs;
    }
    machine().publish(comm, communicator);
    ++clique->liveCount;
    thisGroup().joining.push_back(communicator);
    flush(thisGroup());
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  return call([&] {
    Communicator &communicator = *machine().lookup<Communicator>(comm);
    if ((out(asyncError) = errorOf(communicator)))
      return;
    if (communicator.pollsLeft > 1) {
      --communicator.pollsLeft;
    } else if (hasAllRanks(communicator) &&
               (!communicator.isFinalized || runUntil({communicator.lastWork}))) {
      settle(communicator);
      communicator.isReady = true;
      return;
    }
    *asyncError = ncclInProgress;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return call([&] {
    std::shared_ptr<Communicator> communicator = findUsable(comm);
    require(!std::exchange(communicator->isFinalized, true), "the communicator is finalised already");
    if (communicator->isBlocking)
      return blockUntil([&] { return runUntil({communicator->lastWork}); },
                        "a collective that cannot finish");
    startProgress(*communicator);
    throw Outcome{ncclInProgress};
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return call([&] {
    require(!errorOf(*machine().lookup<Communicator>(comm)), "the communicator has failed; abort it");
    require(findUsable(comm)->isFinalized, "the communicator is not finalised; call ncclCommFinalize first");
    retire(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return call([&] {
    const Communicator &communicator = *machine().lookup<Communicator>(comm);
    require(!communicator.groupThread, "a thread has an open group on the communicator");
    bool isUnsafe = communicator.isBlocking && !communicator.lastWork.hasPassed();
    retire(comm);
    require(!isUnsafe, "a blocking communicator cannot be aborted safely; set `blocking = 0`");
  });
}

ncclResult_t ncclGroupStart() {
  return call([&] { ++thisGroup().depth; });
}

ncclResult_t ncclGroupEnd() {
  return call([&] {
    require(thisGroup().depth > 0, "no group is open");
    --thisGroup().depth;
    flush(thisGroup());
  });
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return enqueue({Pattern::AllReduce, sendbuff, recvbuff, count, datatype, op}, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue({Pattern::Broadcast, sendbuff, recvbuff, count, datatype, ncclSum, root}, comm, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue({Pattern::Reduce, sendbuff, recvbuff, count, datatype, op, root}, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return enqueue({Pattern::AllGather, sendbuff, recvbuff, sendcount, datatype}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return enqueue({Pattern::ReduceScatter, sendbuff, recvbuff, recvcount, datatype, op}, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enqueue({Pattern::Send, sendbuff, nullptr, count, datatype, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enqueue({Pattern::Recv, nullptr, recvbuff, count, datatype, ncclSum, peer}, comm, stream);
}
