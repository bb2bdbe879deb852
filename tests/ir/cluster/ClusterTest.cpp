// Specs, natural groups and the cost model.
#include "ir/cluster/Calibration.h"
#include "ir/cluster/Gpus.h"
#include "tests/ir/cluster/Support.h"

namespace allot::test {
namespace {

using testing::Pair;

TEST(Specs, AreReadInAnyLetterCase) {
  Cluster cluster = must(parseCluster("4xRTX2080Ti:PCIe3-nop2p"));
  EXPECT_EQ(cluster.size(), 4);
  EXPECT_EQ(cluster.backend, "cuda");
  EXPECT_EQ(cluster.devices[3].ordinal, 3);
  // 11 GiB, less 1.5 for CUDA and NCCL.
  EXPECT_EQ(cluster.devices[3].memoryBytes, int64_t{19} << 29);
  EXPECT_EQ(describeLinks(cluster), "pcie3-nop2p");
  EXPECT_EQ(must(parseCluster("1xt4")).size(), 1);
}

TEST(Specs, PresetsAnswerToTheNamesThatPeopleUse) {
  for (const GpuSheet &gpu : gpuPresets())
    EXPECT_EQ(must(parseCluster("1x" + gpu.name.str())).devices[0].preset, gpu.name);
  for (auto [name, preset] : {std::pair{"A100", "a100-40gb"},
                              {"h100", "h100-sxm"},
                              {"A100 80GB", "a100-80gb"},
                              {"NVIDIA A100-SXM4-80GB", "a100-80gb"},
                              {"NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"},
                              {"5090", "rtx5090"},
                              {"A6000", "rtxa6000"},
                              {"Tesla T4", "t4"}})
    EXPECT_EQ(must(parseCluster(std::string("2x") + name + ":pcie4")).devices[1].preset, preset);
  EXPECT_THAT(messageOf(parseCluster("1xRTX 4090 Laptop GPU")), HasSubstr("there is no GPU"));
}

TEST(Specs, PresetsHaveTheMemoryThatTheDriverShows) {
  for (auto [gpu, shownMib] :
       {std::pair{"t4", 15360}, {"l4", 23034}, {"l40s", 46068}, {"h100", 81559}, {"h200", 143771}})
    EXPECT_EQ(must(parseCluster(std::string("1x") + gpu)).devices[0].memoryBytes >> 20, shownMib - 1024);
}

TEST(Specs, EveryPresetTakesEveryLinkThatItHas) {
  for (const GpuSheet &gpu : gpuPresets())
    for (llvm::StringRef link : {"pcie3", "pcie4-nop2p", "pcie5", "nvlink", "nvswitch"})
      for (int count : {2, 3, 8, 16}) {
        if (link.starts_with("nv") && gpu.nvlinkCount == 0)
          continue;
        std::string spec = (llvm::Twine(count) + "x" + gpu.name + ":" + link).str();
        EXPECT_THAT(linkOfAll(must(parseCluster(spec))).time(AllReduce, 1e9).total(),
                    testing::AllOf(testing::Gt(1e-3), testing::Lt(1)))
            << spec;
      }
}

TEST(Specs, NameSeveralHostsAndMixedGpus) {
  Cluster hosts = must(parseCluster("2x4xa100-80gb:nvswitch:4xib200"));
  EXPECT_EQ(hosts.hostCount(), 2);
  EXPECT_EQ(hosts.devices[7].ordinal, 7);
  EXPECT_EQ(describeLinks(hosts), "nvswitch and ib200");
  EXPECT_THAT(partitionsOf(hosts), ElementsAre(Pair("host", "0123 4567")));

  Cluster mixed = must(parseCluster("2xrtx4090+1xrtx3090:pcie4-nop2p"));
  EXPECT_THAT(partitionsOf(mixed), ElementsAre(Pair("kind of device", "01 2")));
  EXPECT_EQ(relativeSpeeds(mixed, plan::Precision::Fp32)[1], 1);
  EXPECT_NEAR(relativeSpeeds(mixed, plan::Precision::Fp32)[2], 35.6 / 82.6, 0.05);
}

TEST(Specs, NvLinkIsWiredAsServersWireIt) {
  Cluster mesh = must(parseCluster("8xv100:nvlink"));
  EXPECT_THAT(partitionsOf(mesh), ElementsAre(Pair("NVLink clique", "0123 4567")));
  // All eight use each GPU's six links, and the first two have one between them.
  EXPECT_DOUBLE_EQ(linkOfAll(mesh).time(AllGather, 8e9).streamSeconds / 7 * 6,
                   GroupLink(mesh, {0, 1}).time(AllGather, 2e9).streamSeconds);
  Cluster bridged = must(parseCluster("4xrtx3090:nvlink"));
  EXPECT_THAT(partitionsOf(bridged), ElementsAre(Pair("NVLink island", "01 23")));
  EXPECT_EQ(linkOfAll(bridged).limitingLink()->name, "pcie4-nop2p");
  EXPECT_THAT(partitionsOf(must(parseCluster("8xh200:nvswitch"))), testing::IsEmpty());
}

TEST(Specs, CpuDevicesShareTheCores) {
  EXPECT_DOUBLE_EQ(must(parseCluster("cpu")).devices[0].fp32Flops,
                   4 * must(parseCluster("cpu:4")).devices[0].fp32Flops);
}

TEST(Specs, MistakesAreNamed) {
  const std::pair<const char *, const char *> cases[] = {
      {"tpu", "this is no cluster"},
      {"cpu:0", "'0' is not a number of devices"},
      {"999xt4:pcie3", "from 1 to 256"},
      {"513x8xt4:pcie3:ib200", "from 1 to 4096"},
      {"200xt4+200xt4:pcie3", "'400' is not a number of devices"},
      {"2xgtx:pcie3", "there is no GPU 'gtx'"},
      {"2xt4", "several GPUs need a link"},
      {"2xt4:usb", "there is no link 'usb'"},
      {"2xt4:nvlink", "the t4 has no NVLink"},
      {"2x2xt4:pcie3", "several hosts need a network"},
      {"2xt4:pcie3:ib100", "one host needs no network"},
      {"2x2xt4:pcie3:wifi", "there is no network 'wifi'"},
      {"2x2xt4:pcie3:eth0", "there is no network 'eth0'"}};
  for (auto [spec, message] : cases)
    EXPECT_THAT(messageOf(parseCluster(spec)), HasSubstr(message));
}

TEST(Collectives, AnAllReduceCostsAReduceScatterAndAnAllGather) {
  Cluster cluster = must(parseCluster("4xv100:pcie3"));
  auto seconds = [&](plan::CollectiveKind kind) { return linkOfAll(cluster).time(kind, 1e9).streamSeconds; };
  EXPECT_DOUBLE_EQ(seconds(AllReduce), seconds(ReduceScatter) + seconds(AllGather));
  EXPECT_DOUBLE_EQ(seconds(AllReduce), 1.5e9 / cluster.network->between(0, 1).bytesPerSecond);
}

TEST(Collectives, PresetsMeetPublishedAllReduces) {
  // Microseconds at 1 MiB and 128 MiB, from the nccl-tests runs that docs/cost-model.md credits.
  const std::tuple<const char *, double, double> published[] = {{"8xv100:nvlink", 89.27, 1818.8},
                                                                {"8xa100-40gb:nvswitch", 78.77, 1256.7},
                                                                {"8xh100-sxm:nvswitch", 27.37, 586.4},
                                                                {"2xrtx2080ti:pcie3-nop2p", 279.5, 33587},
                                                                {"8xrtx4090:pcie4-nop2p", 222.8, 16253}};
  for (auto [spec, small, large] : published) {
    GroupLink link = linkOfAll(must(parseCluster(spec)));
    EXPECT_NEAR(std::log2(1e6 * link.time(AllReduce, mebibyte).total() / small), 0, 1) << spec;
    EXPECT_NEAR(1e6 * link.time(AllReduce, 128 * mebibyte).total() / large, 1, 0.25) << spec;
  }
}

TEST(Collectives, GroupsSideBySideShareOnlyTheAdaptersThatTheyMust) {
  auto slowdown = [](llvm::StringRef spec) {
    Cluster cluster = must(parseCluster(spec));
    return GroupLink::sideBySide(cluster, {{0, 4}, {1, 5}, {2, 6}, {3, 7}})
               .time(AllReduce, 1e9)
               .streamSeconds /
           GroupLink(cluster, {0, 4}).time(AllReduce, 1e9).streamSeconds;
  };
  EXPECT_DOUBLE_EQ(slowdown("2x4xa100-80gb:nvswitch:ib200"), 4);
  EXPECT_DOUBLE_EQ(slowdown("2x4xa100-80gb:nvswitch:2xib200"), 2);
  EXPECT_DOUBLE_EQ(slowdown("2x4xa100-80gb:nvswitch:4xib200"), 1);
  EXPECT_DOUBLE_EQ(slowdown("8xa100-80gb:nvswitch"), 1);
}

TEST(Compute, WinogradBeatsThePeakButNotTensorCores) {
  auto rateOf = [](llvm::StringRef spec, Routine routine, plan::Precision precision) {
    return 1e12 / librarySeconds(must(parseCluster(spec)).devices[0], {routine, 1e12, 1e6}, precision);
  };
  using enum plan::Precision;
  EXPECT_LT(rateOf("1xv100", Routine::Convolution, Fp32), 15.7e12);
  EXPECT_GT(rateOf("1xv100", Routine::Winograd, Fp32), 15.7e12);
  EXPECT_EQ(rateOf("1xv100", Routine::Matmul, Tf32), rateOf("1xv100", Routine::Matmul, Fp32));
  EXPECT_EQ(rateOf("1xa100-80gb", Routine::Winograd, Tf32),
            rateOf("1xa100-80gb", Routine::Convolution, Tf32));
}

TEST(Compute, OnlyWideContiguousFiltersFitWinograd) {
  EXPECT_EQ(convolutionRoutine(64, {64, 64, 3, 3}, {1, 1}, {1, 1}), Routine::Winograd);
  EXPECT_EQ(convolutionRoutine(64, {64, 64, 3, 3}, {2, 2}, {1, 1}), Routine::Convolution);
  EXPECT_EQ(convolutionRoutine(64, {64, 32, 3, 3}, {1, 1}, {1, 1}), Routine::Convolution);
  EXPECT_EQ(convolutionRoutine(64, {64, 64, 3}, {1}, {1}), Routine::Convolution);
  EXPECT_EQ(convolutionRoutine(3, {64, 3, 3, 3}, {1, 1}, {1, 1}), Routine::Narrow);
  EXPECT_EQ(convolutionRoutine(64, {64, 1, 3, 3}, {1, 1}, {1, 1}), Routine::Depthwise);
}

TEST(Calibration, RecoversTheRatesBehindTimings) {
  WorkRate truth{5e-6, 1e-11, 2e-10, 0};
  std::vector<TimedWork> timings = {{{WorkKind::Map, 1, 1, 1}, 1}};
  for (double flops : {1e5, 1e7, 1e9})
    for (double bytes : {1e4, 1e6, 1e8}) {
      Work work{WorkKind::Matmul, flops, bytes, bytes / 3};
      timings.push_back({work, truth.secondsOf(work)});
    }
  DeviceModel device = must(parseCluster("1xt4")).devices[0], sheet = device;
  device.measured = std::make_shared<MeasuredRates>(fitRates(timings));
  Work unseen{WorkKind::Matmul, 3e10, 3e7, 1e7}, map{WorkKind::Map, 1e6, 1e6};
  EXPECT_NEAR(stepSeconds(device, unseen, plan::Precision::Fp32) / truth.secondsOf(unseen), 1, 1e-3);
  // One timing fits anything.
  EXPECT_EQ(stepSeconds(device, map, plan::Precision::Fp32), stepSeconds(sheet, map, plan::Precision::Fp32));
}

TEST(Calibration, AMeasuredAllReduceCorrectsOtherGroupsAndCollectives) {
  Cluster preset = must(parseCluster("4xv100:pcie3")), cluster = preset;
  // A third of the preset's rate, with one disturbed time.
  addMeasuredCollective(cluster,
                        {AllReduce, {3, 2, 1, 0}, {{1e9, 0.45}, {8, 40e-6}, {64, 900e-6}, {1e6, 600e-6}}});
  EXPECT_DOUBLE_EQ(linkOfAll(cluster).time(AllReduce, 1e6).total(), 600e-6);
  EXPECT_DOUBLE_EQ(linkOfAll(cluster).time(AllReduce, 64).total(), 600e-6);
  EXPECT_NEAR(linkOfAll(cluster).time(AllReduce, 4e9).total(), 1.8, 0.02);
  EXPECT_NEAR(GroupLink(cluster, {1, 2}).time(AllGather, 1e9).total() /
                  GroupLink(preset, {1, 2}).time(AllGather, 1e9).total(),
              3, 0.05);
  EXPECT_NEAR(linkOfAll(cluster).modelledTime(AllReduce, 8).total(), 40e-6, 1e-6);
}

} // namespace
} // namespace allot::test
