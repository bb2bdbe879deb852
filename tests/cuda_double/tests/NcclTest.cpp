#include "tests/cuda_double/tests/DoubleTest.h"

#include <nccl.h>

#include <functional>
#include <thread>

namespace allot::test {
namespace {

using testing::ElementsAre;
using Ranks = std::vector<ncclComm_t>;

class Nccl : public DoubleTest {
protected:
  /// Gives `ncclInProgress` if it stays so.
  static ncclResult_t settle(ncclComm_t comm, ncclResult_t state = ncclInProgress) {
    for (int polls = 0; polls < 100 && state == ncclInProgress; ++polls)
      EXPECT_OK(ncclCommGetAsyncError(comm, &state));
    return state;
  }

  static ncclResult_t join(ncclComm_t &comm, int size, ncclUniqueId id, int rank, int device,
                           bool isBlocking) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = isBlocking;
    EXPECT_OK(cudaSetDevice(device));
    return ncclCommInitRankConfig(&comm, size, id, rank, &config);
  }

  static ncclUniqueId newId() {
    ncclUniqueId id;
    EXPECT_OK(ncclGetUniqueId(&id));
    return id;
  }

  static Ranks startJoining(int size) {
    Ranks ranks(size);
    ncclUniqueId id = newId();
    EXPECT_OK(ncclGroupStart());
    for (int rank = 0; rank < size; ++rank)
      EXPECT_OK(join(ranks[rank], size, id, rank, rank, false));
    EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    return ranks;
  }

  /// Rank r is device r.
  static Ranks connect(int size) {
    Ranks ranks = startJoining(size);
    for (ncclComm_t comm : ranks)
      EXPECT_OK(settle(comm));
    return ranks;
  }

  static ncclResult_t inOneGroup(const Ranks &ranks, const std::function<ncclResult_t(int)> &call) {
    EXPECT_OK(ncclGroupStart());
    for (size_t rank = 0; rank < ranks.size(); ++rank)
      EXPECT_OK(call(rank));
    ncclResult_t result = ncclGroupEnd();
    if (result != ncclInProgress)
      return result;
    for (ncclComm_t comm : ranks)
      EXPECT_OK(settle(comm));
    return ncclSuccess;
  }

  /// Makes a call as a thread of its own, which needs no group.
  static ncclResult_t alone(ncclComm_t comm, const std::function<ncclResult_t()> &call) {
    ncclResult_t result = ncclSuccess;
    std::thread([&] { result = settle(comm, call()); }).join();
    return result;
  }

  ncclResult_t sumAlone(const Ranks &ranks, int rank, size_t count, ncclRedOp_t op = ncclSum) {
    float *data = fresh(count + 1, rank);
    return alone(ranks[rank],
                 [&] { return ncclAllReduce(data, data, count, ncclFloat, op, ranks[rank], streams[rank]); });
  }
};

TEST_F(Nccl, ComputesEveryCollective) {
  Ranks c = connect(3);
  auto check = [&](const std::function<ncclResult_t(int, float *)> &call,
                   const std::vector<Floats> &expected) {
    float *data[] = {upload({1, 2, 3}, 0), upload({10, 20, 30}, 1), upload({100, 200, -300}, 2)};
    EXPECT_OK(inOneGroup(c, [&](int r) { return call(r, data[r]); }));
    for (int r = 0; r < 3; ++r)
      EXPECT_EQ(download(data[r], 3, r), expected[r]) << "rank " << r;
  };
  auto same = [](const Floats &values) { return std::vector(3, values); };
  check([&](int r, float *p) { return ncclAllReduce(p, p, 3, ncclFloat, ncclSum, c[r], streams[r]); },
        same({111, 222, -267}));
  check([&](int r, float *p) { return ncclAllReduce(p, p, 3, ncclFloat, ncclMax, c[r], streams[r]); },
        same({100, 200, 30}));
  check([&](int r, float *p) { return ncclBroadcast(p, p, 12, ncclChar, 1, c[r], streams[r]); },
        same({10, 20, 30}));
  check([&](int r, float *p) { return ncclAllGather(p + r, p, 1, ncclFloat, c[r], streams[r]); },
        same({1, 20, -300}));
  check([&](int r, float *p) { return ncclReduce(p, p, 2, ncclFloat, ncclSum, 1, c[r], streams[r]); },
        {{1, 2, 3}, {111, 222, 30}, {100, 200, -300}});
  check([&](int r, float *p) { return ncclReduceScatter(p, p + r, 1, ncclFloat, ncclSum, c[r], streams[r]); },
        {{111, 2, 3}, {10, 222, 30}, {100, 200, -267}});
  auto ring = [&](int r, float *p) {
    EXPECT_OK(ncclSend(p, 1, ncclFloat, (r + 1) % 3, c[r], streams[r]));
    return ncclRecv(p + 2, 1, ncclFloat, (r + 2) % 3, c[r], streams[r]);
  };
  check(ring, {{1, 2, 100}, {10, 20, 1}, {100, 200, 10}});
  allotDoubleInject("zero-link=0:1");
  check(ring, {{1, 2, 100}, {10, 20, 0}, {100, 200, 10}});
  EXPECT_BREACH(ncclCommDestroy(c[0]), "not finalised");
  for (ncclComm_t comm : c) {
    EXPECT_OK(settle(comm, ncclCommFinalize(comm)));
    EXPECT_OK(ncclCommDestroy(comm));
  }
}

TEST_F(Nccl, ServesAThreadPerDevice) {
  resetWith({});
  ncclUniqueId id = newId();
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < 3; ++rank)
    threads.emplace_back([&, rank] {
      ncclComm_t comm = nullptr;
      EXPECT_OK(join(comm, 3, id, rank, rank, true));
      streams[rank] = newStream(rank);
      float *data = upload({static_cast<float>(rank)}, rank);
      for (int i = 0; i < 5; ++i)
        EXPECT_OK(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comm, streams[rank]));
      EXPECT_OK(ncclCommFinalize(comm));
      EXPECT_OK(ncclCommDestroy(comm));
      EXPECT_THAT(download(data, 1, rank), ElementsAre(243));
    });
}

TEST_F(Nccl, ComparesTheRanksCalls) {
  Ranks c = connect(2);
  EXPECT_OK(sumAlone(c, 0, 2));
  EXPECT_BREACH(sumAlone(c, 1, 3), "mismatch: rank 1 calls ncclAllReduce(count 3");
  EXPECT_EQ(settle(c[0]), ncclInvalidUsage);
  restart();
  c = connect(2);
  EXPECT_OK(sumAlone(c, 0, 2));
  EXPECT_BREACH(sumAlone(c, 1, 2, ncclMax), "mismatch");
  restart();
  c = connect(2);
  float *data[] = {fresh(1, 0), fresh(1, 1)};
  EXPECT_BREACH(
      inOneGroup(c,
                 [&](int r) { return ncclBroadcast(data[r], data[r], 1, ncclFloat, r, c[r], streams[r]); }),
      "root 1");
}

TEST_F(Nccl, ComparesOrdersAcrossCommunicators) {
  Ranks pair = connect(2), all = connect(3);
  EXPECT_OK(sumAlone(pair, 0, 1));
  EXPECT_OK(sumAlone(all, 0, 1));
  EXPECT_BREACH(sumAlone(all, 1, 1), "on another communicator");
}

TEST_F(Nccl, CatchesReorderedCollectives) {
  Ranks c = connect(2);
  allotDoubleInject("reorder-collectives=1");
  EXPECT_OK(sumAlone(c, 0, 1));
  EXPECT_OK(sumAlone(c, 1, 1));
  EXPECT_OK(sumAlone(c, 0, 2));
  EXPECT_BREACH(sumAlone(c, 1, 2), "mismatch");
}

TEST_F(Nccl, FindsADeadlock) {
  Ranks c = connect(2);
  for (int r : {0, 1}) {
    float *data = fresh(2, r);
    EXPECT_OK(alone(c[r], [&] { return ncclSend(data, 1, ncclFloat, 1 - r, c[r], streams[r]); }));
    EXPECT_OK(alone(c[r], [&] { return ncclRecv(data + 1, 1, ncclFloat, 1 - r, c[r], streams[r]); }));
  }
  EXPECT_BREACH(finish(streams[0]), "deadlock: these wait for each other: ncclSend");
}

TEST_F(Nccl, HangsSilentlyUntilAborted) {
  for (std::string fault : {"dead-rank=1", "hung-link=1:0", ""}) {
    restart();
    Ranks c = connect(2);
    allotDoubleInject(fault.c_str());
    EXPECT_OK(sumAlone(c, 0, 1));
    EXPECT_OK(sumAlone(c, 1, fault.empty() ? 0 : 1));
    EXPECT_EQ(finish(streams[0]), cudaErrorNotReady) << fault;
    EXPECT_OK(settle(c[0]));
    for (int r : {0, 1}) {
      EXPECT_OK(ncclCommAbort(c[r]));
      EXPECT_OK(finish(streams[r]));
    }
  }
}

TEST_F(Nccl, FailsOrHangsInInitialisation) {
  allotDoubleInject("init-fails=1");
  Ranks c = startJoining(2);
  EXPECT_EQ(settle(c[0]), ncclInProgress);
  EXPECT_EQ(settle(c[1]), ncclUnhandledCudaError);
  EXPECT_BREACH(sumAlone(c, 0, 1), "in progress");
  allotDoubleInject("init-hangs=1");
  for (ncclComm_t comm : startJoining(2)) {
    EXPECT_EQ(settle(comm), ncclInProgress);
    EXPECT_OK(ncclCommAbort(comm));
  }
  EXPECT_BREACH(join(c[0], 2, newId(), 0, 0, true), "deadlock");
  ncclUniqueId id = newId();
  EXPECT_EQ(join(c[0], 2, id, 0, 0, false), ncclInProgress);
  EXPECT_BREACH(join(c[1], 2, id, 1, 0, false), "two ranks are on device 0");
}

TEST_F(Nccl, NeedsSpareMemoryOnFirstUse) {
  resetWith({{"ALLOT_DOUBLE_MEMORY_MIB", "1"}});
  streams[0] = newStream(0);
  EXPECT_EQ(sumAlone(connect(1), 0, 1), ncclUnhandledCudaError);
}

TEST_F(Nccl, HoldsTheStreamWhileInProgress) {
  Ranks c = connect(1);
  float *data = fresh(1);
  allotDoubleInject("in-progress");
  EXPECT_EQ(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, c[0], streams[0]), ncclInProgress);
  EXPECT_BREACH(cudaMemsetAsync(data, 0, 4, streams[0]), "ncclInProgress");
  EXPECT_OK(settle(c[0]));
  EXPECT_OK(cudaMemsetAsync(data, 0, 4, streams[0]));
}

TEST_F(Nccl, RefusesBadCalls) {
  Ranks c = connect(2);
  float *far = fresh(4, 1), *data = fresh(4);
  auto sum = [&](float *from, float *to, cudaStream_t stream, ncclRedOp_t op = ncclSum, int rank = 0) {
    return settle(c[rank], ncclAllReduce(from, to, 2, ncclFloat, op, c[rank], stream));
  };
  EXPECT_BREACH(sum(data, data + 1, streams[0]), "without being in place");
  EXPECT_BREACH(sum(data, far, streams[0]), "memory of device 1");
  EXPECT_BREACH(sum(data, data, streams[1]), "the communicator belongs to device 0");
  EXPECT_BREACH(sum(data, data, streams[0], ncclAvg), "use ncclSum");
  EXPECT_BREACH(ncclAllGather(data, data + 1, 2, ncclFloat, c[0], streams[0]), "out of bounds");
  EXPECT_BREACH(ncclSend(data, 1, ncclFloat, 2, c[0], streams[0]), "no rank 2");
  EXPECT_BREACH(ncclGroupEnd(), "no group is open");
  cudaGraph_t graph = nullptr;
  EXPECT_OK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeThreadLocal));
  EXPECT_BREACH(sum(data, data, streams[0]), "a collective is captured");
  EXPECT_EQ(cudaStreamEndCapture(streams[0], &graph), cudaErrorStreamCaptureInvalidated);
  EXPECT_OK(sum(data, data, streams[0]));
  EXPECT_BREACH(sum(data + 2, data + 2, newStream(0)), "one communication stream");
  EXPECT_BREACH(sum(far, far, streams[1], ncclSum, 1), "in one group");
}

} // namespace
} // namespace allot::test
