#include "runtime/cuda/NcclTransport.h"

#include <thread>

namespace allot::cuda {
namespace {

/// Communicators do not block, so a call that is still in progress has not failed.
Status statusOf(ncclResult_t code, const char *call) {
  if (code == ncclSuccess || code == ncclInProgress)
    return {};
  return failedCall(
      call, ncclGetErrorString(code),
      "check that the GPUs have memory to spare, and run with NCCL_DEBUG=WARN for NCCL's reason");
}

ncclDataType_t ncclTypeOf(ElementType type) {
  switch (type) {
  case ElementType::F32:
    return ncclFloat32;
  case ElementType::F64:
    return ncclFloat64;
  case ElementType::F16:
    return ncclFloat16;
  case ElementType::BF16:
    return ncclBfloat16;
  case ElementType::I32:
    return ncclInt32;
  case ElementType::I64:
    return ncclInt64;
  case ElementType::U8:
  case ElementType::Bool:
    return ncclUint8;
  }
  llvm_unreachable("the plan is verified");
}

int rankIn(llvm::ArrayRef<int> group, int device) { return llvm::find(group, device) - group.begin(); }

struct BoundCall {
  BoundCall(const plan::LibraryCall &call, const PrepareContext &context)
      : kind(call.kind), from(context.addressOf(call.from)), to(context.addressOf(call.to)),
        count(call.count), type(ncclTypeOf(call.type)),
        reduction(call.reduction == ReduceKind::Sum ? ncclSum : ncclMax),
        root(rankIn(context.step.devices, call.root)) {
    const auto &[source, destination] = std::get<plan::Collective>(context.step.work).conversions.front();
    // A member that lacks one side works in place on the other, though NCCL has no use for it.
    if (!source.group.contains(context.gpu.index))
      from = to;
    if (!destination.group.contains(context.gpu.index))
      to = from;
  }

  Status enqueue(ncclComm_t communicator, cudaStream_t stream) const {
    if (kind == plan::CollectiveKind::AllReduce)
      ALLOT_CALL(ncclAllReduce, from, to, count, type, reduction, communicator, stream);
    else if (kind == plan::CollectiveKind::Broadcast)
      ALLOT_CALL(ncclBroadcast, from, to, count, type, root, communicator, stream);
    else if (kind == plan::CollectiveKind::Reduce)
      ALLOT_CALL(ncclReduce, from, to, count, type, reduction, root, communicator, stream);
    else if (kind == plan::CollectiveKind::AllGather)
      ALLOT_CALL(ncclAllGather, from, to, count, type, communicator, stream);
    else
      ALLOT_CALL(ncclReduceScatter, from, to, count, type, reduction, communicator, stream);
    return {};
  }

  plan::CollectiveKind kind;
  void *from, *to;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int root;
};

/// Each group gets a communicator for its first library call. Messages go through that of all members, or, if
/// memory is short, through one with fewer channels. The link check connects every pair, and NCCL keeps a
/// connection's memory for as long as its communicator, so the check has one of its own.
class NcclTransport final : public Transport {
public:
  NcclTransport(const Gpu &gpu, NcclWorld &world) : gpu(gpu), world(world), watchdog([this] { watch(); }) {}
  NcclTransport(const NcclTransport &) = delete;
  NcclTransport &operator=(const NcclTransport &) = delete;
  ~NcclTransport() override { stopWatching(); }

  Status connect() override {
    bool isLimited = world.messageChannels < allChannels;
    ALLOT_CHECK(find({world.members, isLimited ? CommunicatorKey::Messages : CommunicatorKey::Collectives},
                     forMessages));
    return find({world.members, CommunicatorKey::LinkCheck}, forLinkCheck);
  }

  Status finishLinkCheck() override { return shutDown(*std::exchange(forLinkCheck, nullptr)); }

  Status exchange(llvm::ArrayRef<Packet> sends, llvm::ArrayRef<Packet> receives) override {
    const ncclComm_t &everyone = forLinkCheck ? *forLinkCheck : *forMessages;
    return inGroup(everyone, [&]() -> Status {
      for (const Packet &packet : sends)
        ALLOT_CALL(ncclSend, packet.address, packet.sizeBytes, ncclUint8, rankIn(world.members, packet.peer),
                   everyone, gpu.communication());
      for (const Packet &packet : receives)
        ALLOT_CALL(ncclRecv, packet.address, packet.sizeBytes, ncclUint8, rankIn(world.members, packet.peer),
                   everyone, gpu.communication());
      return {};
    });
  }

  bool hasCalls() const override { return true; }

  Status addCalls(llvm::ArrayRef<plan::LibraryCall> calls, const PrepareContext &context) override {
    ncclComm_t *communicator = nullptr;
    ALLOT_CHECK(find({.group = {context.step.devices.begin(), context.step.devices.end()}}, communicator));
    std::vector<BoundCall> bound;
    for (const plan::LibraryCall &call : calls)
      bound.emplace_back(call, context);
    context.launch.actions.emplace_back([this, communicator, bound = std::move(bound)](cudaStream_t stream) {
      return inGroup(*communicator, [&]() -> Status {
        for (const BoundCall &call : bound)
          ALLOT_CHECK(call.enqueue(*communicator, stream));
        return {};
      });
    });
    return {};
  }

  Status checkHealth() override {
    bool isIdle = false;
    for (const auto &[key, communicator] : communicators)
      ALLOT_CHECK(query(communicator, "NCCL", isIdle));
    return {};
  }

  void close() override {
    // All members take their communicators in one order.
    for (auto &[key, communicator] : communicators)
      if (key.use != CommunicatorKey::LinkCheck && !shutDown(communicator).ok())
        break;
    stopWatching();
  }

  const char *linkRemedy() const override {
    return "ACS or the IOMMU is the usual cause on PCIe; set NCCL_P2P_DISABLE=1 to go through the host, "
           "which "
           "is slower, or have them turned off";
  }

private:
  /// Creates the communicator if it is new, which its whole group must then do.
  Status find(const CommunicatorKey &key, ncclComm_t *&communicator) {
    std::unique_lock lock(mutex);
    auto [entry, isNew] = communicators.try_emplace(key);
    lock.unlock();
    communicator = &entry->second;
    return isNew ? create(key, *communicator) : Status{};
  }

  Status create(const CommunicatorKey &key, ncclComm_t &communicator) {
    const std::vector<int> &group = key.group;
    ncclUniqueId id;
    ALLOT_CHECK(world.idOf(key, id));
    ncclConfig_t configuration = NCCL_CONFIG_INITIALIZER;
    // Only then can it be aborted safely, even while it starts.
    configuration.blocking = 0;
    if (key.use != CommunicatorKey::Collectives)
      configuration.maxCTAs = key.use == CommunicatorKey::Messages ? world.messageChannels : 1;
    {
      std::scoped_lock lock(mutex);
      if (gpu.aborted)
        return stopped();
      ALLOT_CALL(ncclCommInitRankConfig, &communicator, static_cast<int>(group.size()), id,
                 rankIn(group, gpu.index), &configuration);
    }
    return awaitIdle(communicator, "starting NCCL");
  }

  /// The work is on the stream when this returns.
  Status inGroup(const ncclComm_t &communicator, llvm::function_ref<Status()> enqueue) {
    {
      std::scoped_lock lock(mutex);
      if (!communicator)
        return stopped();
      ALLOT_CALL(ncclGroupStart);
      Status status = enqueue();
      ncclResult_t code = ncclGroupEnd();
      ALLOT_CHECK(status);
      if (code != ncclInProgress)
        return statusOf(code, "ncclGroupEnd");
    }
    return awaitIdle(communicator, "NCCL");
  }

  Status query(const ncclComm_t &communicator, const char *subject, bool &isIdle) {
    std::scoped_lock lock(mutex);
    if (!communicator)
      return gpu.aborted ? stopped() : Status{};
    ncclResult_t state = ncclSuccess;
    ALLOT_CALL(ncclCommGetAsyncError, communicator, &state);
    isIdle = state == ncclSuccess;
    return statusOf(state, subject);
  }

  Status awaitIdle(const ncclComm_t &communicator, const char *subject) {
    return gpu.waitUntil([&](bool &done) { return query(communicator, subject, done); });
  }

  Status shutDown(ncclComm_t &communicator) {
    std::unique_lock lock(mutex);
    if (gpu.aborted || !communicator)
      return stopped();
    ALLOT_CALL(ncclCommFinalize, communicator);
    lock.unlock();
    ALLOT_CHECK(awaitIdle(communicator, "stopping NCCL"));
    lock.lock();
    if (communicator)
      ALLOT_CALL(ncclCommDestroy, std::exchange(communicator, nullptr));
    return {};
  }

  /// The device's own thread cannot do this: it may be blocked in a launch, behind the collective that hangs.
  void watch() {
    world.wakeUp.wait([&] { return gpu.aborted || closing; });
    std::scoped_lock lock(mutex);
    if (llvm::none_of(llvm::make_second_range(communicators), std::identity()))
      return;
    cudaSetDevice(gpu.info.ordinal);
    // One at a time, an abort could wait for the stream, and the stream for another communicator.
    ncclGroupStart();
    for (auto &[key, communicator] : communicators)
      if (communicator)
        ncclCommAbort(std::exchange(communicator, nullptr));
    ncclGroupEnd();
  }

  void stopWatching() {
    closing = true;
    world.wakeUp.notify();
    if (watchdog.joinable())
      watchdog.join();
  }

  const Gpu &gpu;
  NcclWorld &world;
  /// Held for every call of NCCL, so that none meets an abort. A communicator is null before it is
  /// made, and once it is aborted or destroyed.
  std::mutex mutex;
  std::map<CommunicatorKey, ncclComm_t> communicators;
  ncclComm_t *forMessages = nullptr, *forLinkCheck = nullptr;
  std::atomic<bool> closing = false;
  std::thread watchdog;
};

} // namespace

Status NcclWorld::idOf(const CommunicatorKey &key, ncclUniqueId &id) {
  const std::vector<int> &group = key.group;
  std::unique_lock all(mutex);
  Id &known = ids[key];
  all.unlock();
  std::scoped_lock lock(known.mutex);
  if (known.bytes.empty()) {
    std::string bytes;
    if (peers.isLocal(group.front())) {
      ALLOT_CALL(ncclGetUniqueId, &id);
      bytes.assign(id.internal, sizeof(id.internal));
    }
    ALLOT_CHECK(peers.spread(group, bytes));
    known.bytes = std::move(bytes);
  }
  known.bytes.copy(id.internal, sizeof(id.internal));
  return {};
}

bool ncclServes(const plan::Plan &plan) {
  int version = 0;
  return !plan::sharesHardware(plan) ||
         (llvm::StringRef(std::getenv("NCCL_MULTI_RANK_GPU_ENABLE")) == "1" &&
          ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 30, 0));
}

std::unique_ptr<Transport> createNcclTransport(const Gpu &gpu, NcclWorld &world) {
  return std::make_unique<NcclTransport>(gpu, world);
}

} // namespace allot::cuda
