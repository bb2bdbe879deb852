#pragma once

#include "runtime/cuda/Peers.h"
#include "runtime/cuda/Transport.h"

namespace allot::cuda {

/// What the devices of a session share in order to check their links.
struct Links {
  Links(const plan::Plan &plan, const Peers &peers, std::vector<int> members, double limitSeconds)
      : peers(peers), ordinals(plan.deviceOrdinals), members(std::move(members)), limitSeconds(limitSeconds),
        turns(ordinals.size()) {}

  const Peers &peers;
  /// As the whole job numbers its GPUs.
  const std::vector<int> ordinals;
  /// The devices that communicate, in ascending order.
  const std::vector<int> members;
  /// For one pattern over one link.
  const double limitSeconds;
  /// For each device, the last check that it has come to, counting from 1.
  std::vector<std::atomic<int>> turns;
};

/// Sends a pattern each way between every two GPUs of a host, and between neighbouring hosts, since a link
/// can hang, or deliver wrong data and report success.
class LinkCheck {
public:
  LinkCheck(Gpu &gpu, Links &links) : gpu(gpu), links(links) {}

  /// Call it before any device runs the check: allocating can wait for work that is in flight.
  Status allocate();
  /// All members call it at once.
  Status run(Transport &transport);

private:
  bool isChecked(int sender, int receiver) const;
  Status check(Transport &transport, int sender, int receiver, int turn);
  Status send(Transport &transport, int receiver, int turn);
  Status receive(Transport &transport, int sender);

  Gpu &gpu;
  Links &links;
  DeviceMemory onDevice;
  PinnedMemory staged;
  /// A peer may read it until the backend is closed.
  Packet packet;
};

} // namespace allot::cuda
