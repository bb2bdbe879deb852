#include "ir/cluster/Network.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Text.h"
#include "runtime/training/Progress.h"
#include "tools/commandline/Commands.h"
#include "tools/commandline/Machine.h"
#include "tools/selftest/Bf16Checks.h"
#include "tools/selftest/Trial.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

struct SelftestFlags {
  std::string cluster;
  bool quick = false;
};

using namespace selftest;

constexpr int graphCount = 12, quickGraphCount = 2;
/// A kernel, a scatter, a reduction and each library.
constexpr std::array<llvm::StringLiteral, 5> quickOps = {"arithmetic", "embedding", "batch_norm", "linear",
                                                         "conv"};

struct Check {
  std::string name;
  std::function<llvm::Expected<Example>()> example;
  /// Its devices, by the backend's numbers.
  std::vector<int> ordinals;
  Strategy strategy;
  bool isBf16 = false;
};

struct Group {
  std::string title;
  std::vector<Check> checks;
};

/// The devices take turns, so that each one computes.
Group opGroup(llvm::ArrayRef<int> ordinals, bool quick) {
  Group group{"each op, forward and backward"};
  for (const OpCase &op : opTable())
    if (!quick || llvm::is_contained(quickOps, op.name))
      group.checks.push_back(
          {op.name.str(), [&op] { return op.example(); }, {ordinals[group.checks.size() % ordinals.size()]}});
  return group;
}

Group bf16Group(int ordinal, bool quick) {
  Group group{"attention and epilogues in bf16"};
  for (const OpCase &op : quick ? bf16Table().take_back() : bf16Table())
    group.checks.push_back({.name = op.name.str(),
                            .example = [&op] { return op.example(); },
                            .ordinals = {ordinal},
                            .isBf16 = true});
  return group;
}

/// The first graph is placed on all the devices, and the others on ever fewer, down to two.
Group placementGroup(std::string title, llvm::ArrayRef<int> ordinals, uint64_t firstSeed, bool quick) {
  Group group{std::move(title)};
  for (size_t i = 0; std::cmp_less(i, quick ? quickGraphCount : graphCount); ++i) {
    uint64_t seed = firstSeed + i;
    group.checks.push_back({"graph " + std::to_string(seed),
                            [seed] { return randomGraph(seed); },
                            ordinals.drop_back(i % (ordinals.size() - 1)).vec(),
                            {i % 4 == 1 ? Strategy::Ddp : Strategy::Random, seed}});
  }
  return group;
}

std::string specOf(llvm::StringRef backend, llvm::ArrayRef<int> ordinals) {
  return backend == "cpu"
             ? "cpu:" + std::to_string(ordinals.size())
             : llvm::formatv("cuda:{0:$[,]}", llvm::make_range(ordinals.begin(), ordinals.end())).str();
}

llvm::Error runCheck(const Check &check, llvm::StringRef spec) {
  ALLOT_ASSIGN(Example example, check.example());
  ALLOT_ASSIGN(Cluster reference, findCluster("cpu:1"));
  ALLOT_ASSIGN(Cluster cluster, findCluster(spec));
  if (check.isBf16)
    return checkInBf16(example, cluster);
  ALLOT_ASSIGN(Outcome expected, runTrial(example, {.cluster = reference}));
  ALLOT_ASSIGN(Outcome actual, runTrial(example, {.cluster = cluster, .strategy = check.strategy}));
  return compareOutcomes(actual, expected);
}

/// Returns how many failed. Each failure is printed at once, in case a later check never ends.
int64_t runGroup(const Group &group, llvm::StringRef backend) {
  Stopwatch clock;
  int64_t failedCount = 0;
  for (const Check &check : group.checks) {
    std::string spec = specOf(backend, check.ordinals);
    if (llvm::Error failure = runCheck(check, spec)) {
      ++failedCount;
      llvm::outs() << llvm::formatv("FAILED {0} on {1}, strategy {2}: {3}\n", check.name, spec,
                                    nameOf(check.strategy), llvm::toString(std::move(failure)));
      llvm::outs().flush();
    }
  }
  llvm::outs() << llvm::formatv("{0,-6} {1}: {2} of {3} passed in {4}\n", failedCount == 0 ? "ok" : "FAILED",
                                group.title, std::ssize(group.checks) - failedCount, group.checks.size(),
                                formatMilliseconds(clock.milliseconds()));
  llvm::outs().flush();
  return failedCount;
}

llvm::Error checkMachine(const SelftestFlags &flags) {
  ALLOT_ASSIGN(Cluster cluster, findCluster(flags.cluster));
  if (!cluster.spec.starts_with(cluster.backend))
    return usageError("--cluster " + cluster.spec, "a described machine cannot be tested",
                      "name devices of this one, such as cuda, cuda:2,3 or cpu:4");
  llvm::SetVector<int> distinct;
  for (const DeviceModel &device : cluster.devices)
    distinct.insert(device.ordinal);
  llvm::ArrayRef<int> ordinals = distinct.getArrayRef();

  std::vector<Group> groups = {opGroup(ordinals, flags.quick)};
  if (cluster.backend == "cuda" && cluster.devices.front().bf16Flops > 0)
    groups.push_back(bf16Group(ordinals.front(), flags.quick));
  if (ordinals.size() > 1)
    groups.push_back(placementGroup(
        llvm::formatv("placements on {0} devices, over {1}", ordinals.size(), describeLinks(cluster)),
        ordinals, 0, flags.quick));
  // A cluster that names a GPU more than once says how many are to share it.
  size_t sharerCount = ordinals.size() == 1 && cluster.devices.size() > 1 ? cluster.devices.size() : 4;
  if (ordinals.size() == 1 || cluster.backend == "cuda")
    groups.push_back(placementGroup("placements on devices that share one",
                                    std::vector(sharerCount, ordinals.front()), graphCount, flags.quick));

  ALLOT_ASSIGN(std::string hardware, describeHardware(cluster.backend, ordinals));
  llvm::outs() << "Checking " << hardware << " against one device of the CPU backend.\n";
  llvm::outs().flush();
  int64_t failedCount = 0;
  for (const Group &group : groups)
    failedCount += runGroup(group, cluster.backend);
  if (failedCount > 0)
    return userError("selftest", formatCount(failedCount, "check") + " failed",
                     "trust no result from these devices; see the first failure above, and report it if the "
                     "machine is sound");
  return llvm::Error::success();
}

void declareSelftestFlags(FlagList &list, SelftestFlags &flags) {
  list.value("--cluster", "SPEC", "cuda, cuda:2,3, cpu or cpu:N (default the GPUs, else the CPU)",
             readText(flags.cluster));
  list.toggle("--quick", "Run a few checks of each group", flags.quick);
}

} // namespace

Action selftestCommand(FlagList &list) { return makeAction(list, checkMachine, declareSelftestFlags); }

} // namespace allot
