#include "runtime/cuda/CopyTransport.h"

namespace allot::cuda {
namespace {

class CopyTransport final : public Transport {
public:
  CopyTransport(const Gpu &gpu, Mailboxes &mailboxes)
      : gpu(gpu), mailboxes(mailboxes), copied(mailboxes.ordinals.size()) {}

  Status createEvents() {
    for (Event &event : copied)
      ALLOT_CHECK(Gpu::createEvent(event));
    return Gpu::createEvent(ready);
  }

  // A wait binds to the latest record, so an event is recorded again only after its waits have been queued:
  // `ready` once every receiver has emptied its box, and `copied` once its sender has filled the box again.
  Status exchange(llvm::ArrayRef<Packet> sends, llvm::ArrayRef<Packet> receives) override {
    if (!sends.empty())
      ALLOT_CALL(cudaEventRecord, ready.get(), gpu.communication());
    ALLOT_CHECK(forEachPeer(sends, [&](int peer) {
      Mailboxes::Box &box = mailboxes.between(gpu.index, peer);
      box.packets = sends;
      box.ready = ready.get();
      box.isFull = true;
      return Status{};
    }));
    ALLOT_CHECK(forEachPeer(receives, [&](int peer) { return receive(peer, receives); }));
    return forEachPeer(sends, [&](int peer) -> Status {
      Mailboxes::Box &box = mailboxes.between(gpu.index, peer);
      ALLOT_CHECK(await(box, /*isFull=*/false));
      ALLOT_CALL(cudaStreamWaitEvent, gpu.communication(), box.copied, 0);
      return {};
    });
  }

  const char *linkRemedy() const override {
    return "ACS or the IOMMU is the usual cause on PCIe; put all the devices on one GPU, or have them turned "
           "off";
  }

private:
  Status forEachPeer(llvm::ArrayRef<Packet> packets, llvm::function_ref<Status(int)> visit) const {
    for (int peer = 0; std::cmp_less(peer, copied.size()); ++peer)
      if (llvm::any_of(packets, [&](const Packet &packet) { return packet.peer == peer; }))
        ALLOT_CHECK(visit(peer));
    return {};
  }

  Status await(const Mailboxes::Box &box, bool isFull) const {
    return gpu.waitUntil([&](bool &done) {
      done = box.isFull == isFull;
      return Status{};
    });
  }

  Status receive(int peer, llvm::ArrayRef<Packet> receives) {
    Mailboxes::Box &box = mailboxes.between(peer, gpu.index);
    cudaStream_t stream = gpu.communication();
    ALLOT_CHECK(await(box, /*isFull=*/true));
    ALLOT_CALL(cudaStreamWaitEvent, stream, box.ready, 0);
    auto with = [](llvm::ArrayRef<Packet> packets, int device) {
      return llvm::make_filter_range(packets,
                                     [device](const Packet &packet) { return packet.peer == device; });
    };
    int ordinal = mailboxes.ordinals[peer];
    for (auto [from, to] : llvm::zip(with(box.packets, gpu.index), with(receives, peer))) {
      if (ordinal == gpu.info.ordinal)
        ALLOT_CALL(cudaMemcpyAsync, to.address, from.address, to.sizeBytes, cudaMemcpyDeviceToDevice, stream);
      else
        ALLOT_CALL(cudaMemcpyPeerAsync, to.address, gpu.info.ordinal, from.address, ordinal, to.sizeBytes,
                   stream);
    }
    box.copied = copied[peer].get();
    ALLOT_CALL(cudaEventRecord, box.copied, stream);
    box.isFull = false;
    return {};
  }

  const Gpu &gpu;
  Mailboxes &mailboxes;
  Event ready;
  /// One for each sender.
  std::vector<Event> copied;
};

} // namespace

Status createCopyTransport(const Gpu &gpu, Mailboxes &mailboxes, std::unique_ptr<Transport> &transport) {
  auto created = std::make_unique<CopyTransport>(gpu, mailboxes);
  ALLOT_CHECK(created->createEvents());
  transport = std::move(created);
  return {};
}

} // namespace allot::cuda
