#include "ir/cluster/Network.h"
#include "ir/cluster/Timing.h"
#include "tests/support/Errors.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {

TEST(Clusters, AreReadInAnyLetterCase) {
  Cluster cluster = must(parseCluster("4xRTX2080Ti:PCIe3-nop2p"));
  EXPECT_EQ(cluster.size(), 4);
  EXPECT_EQ(cluster.backend, "cuda");
  EXPECT_EQ(cluster.devices[3].ordinal, 3);
  // 11 GiB, less 1.5 for CUDA and NCCL.
  EXPECT_EQ(cluster.devices[3].memoryBytes, int64_t{19} << 29);
  EXPECT_EQ(describeLinks(cluster), "pcie3-nop2p");
  EXPECT_EQ(must(parseCluster("1xt4")).size(), 1);
}

TEST(Clusters, CpuDevicesShareTheCores) {
  EXPECT_DOUBLE_EQ(must(parseCluster("cpu")).devices[0].fp32Flops,
                   4 * must(parseCluster("cpu:4")).devices[0].fp32Flops);
}

TEST(Clusters, MistakesAreNamed) {
  const std::pair<const char *, const char *> cases[] = {
      {"tpu", "this is no cluster"},          {"cpu:0", "'0' is not a number of devices"},
      {"999xt4:pcie3", "from 1 to 256"},      {"2xgtx:pcie3", "there is no GPU 'gtx'"},
      {"2xt4", "several GPUs need a link"},   {"2xt4:usb", "there is no link 'usb'"},
      {"2xt4:nvlink", "the t4 has no NVLink"}};
  for (auto [spec, message] : cases)
    EXPECT_THAT(messageOf(parseCluster(spec)), testing::HasSubstr(message));
}

TEST(Timing, AnAllReduceCostsAReduceScatterAndAnAllGather) {
  using enum plan::CollectiveKind;
  Cluster cluster = must(parseCluster("4xv100:pcie3"));
  auto seconds = [&](plan::CollectiveKind kind) {
    return GroupLink(cluster, {0, 1, 2, 3}).time(kind, 1e9).streamSeconds;
  };
  EXPECT_DOUBLE_EQ(seconds(AllReduce), seconds(ReduceScatter) + seconds(AllGather));
  EXPECT_DOUBLE_EQ(seconds(AllReduce), 1.5e9 / cluster.network->between(0, 1).bytesPerSecond);
}

} // namespace
} // namespace allot::test
