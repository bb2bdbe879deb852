#pragma once

#include "tests/cuda_double/api/NcclPeers.h"
#include "tests/cuda_double/core/Streams.h"

#include <nccl.h>

#include <set>

namespace allot::cuda_double {

struct Communicator;
struct Exchange;

/// Who made a call: a thread, and the outermost group or lone call of that thread.
struct Caller {
  uint64_t thread = 0, group = 0;
};

/// The communicators that share a unique id.
struct Clique {
  struct Member {
    int device;
    Caller caller;
    /// As `Communicator::seat`.
    int seat;
  };

  int size = 0;
  /// Communicators that have been neither destroyed nor aborted.
  int liveCount = 0;
  /// By rank, those of this process that have joined.
  std::map<int, Member> members;
  Peers peers;
  /// Set when the ranks disagree. Nothing more runs.
  bool isBroken = false;
  /// Exchanges that lack a call, by channel and then by their number on it.
  std::map<std::pair<int, int>, std::map<uint64_t, std::shared_ptr<Exchange>>> open;
};

struct Communicator {
  static constexpr const char *kind = "communicator";

  std::shared_ptr<Clique> clique;
  int rank = 0, device = 0;
  bool isBlocking = true;
  /// What needs one order of calls: the device or, where ranks may share it, the thread.
  int seat = device;
  bool isReady = false, isFinalized = false, isAborted = false;
  ncclResult_t error = ncclSuccess;
  /// How many more polls the latest call stays in progress, and the stream that it holds up.
  int pollsLeft = 0;
  Stream *unsettledStream = nullptr;
  /// The thread whose open group holds calls of this communicator.
  uint64_t groupThread = 0;
  unsigned mostChannels = 64;
  /// Each is a peer, or -1 for the ring, and whether it sends. They hold `reservedBytes` of the device.
  std::set<std::pair<int, bool>> connections;
  size_t reservedBytes = 0;
  Mark lastWork;
  /// How many calls it has made on each channel, with whether they were receives.
  std::map<std::tuple<int, int, bool>, uint64_t> callCounts;
};

enum class Pattern { AllReduce, Broadcast, Reduce, AllGather, ReduceScatter, Send, Recv };

struct NcclCall {
  Pattern pattern;
  const void *send;
  void *receive;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  /// The root or the peer.
  int other = 0;
  std::shared_ptr<Communicator> communicator;
  Stream *stream = nullptr;
};

/// Requires that a call's arguments are valid by themselves.
void checkCall(const NcclCall &call);
/// Matches one device's calls of a group with their peers', and queues them as one piece of work.
void submitCalls(const std::vector<NcclCall> &calls, Caller caller);
/// Drops the order that a clique's unmatched calls impose on other communicators.
void forgetOrder(const Clique &clique);
void requireOneGroup(Caller first, Caller second);

} // namespace allot::cuda_double
