#include "codegen/simulate/Symmetry.h"

#include "ir/plan/Loops.h"

#include <llvm/ADT/DenseSet.h>

#include <bit>
#include <numeric>

namespace allot {
namespace {

bool areOneWave(const plan::Step &a, const plan::Step &b) {
  const auto *first = std::get_if<plan::Collective>(&a.work),
             *second = std::get_if<plan::Collective>(&b.work);
  return first && second && first->conversions.front().to.buffer == second->conversions.front().to.buffer;
}

/// Divides classes of devices further, one fact at a time.
class Classes {
public:
  explicit Classes(int deviceCount) : classOf(deviceCount) {}

  /// Parts `devices` from the others of their classes, and from those among them with another `fact`.
  template <class Fact> void divide(llvm::ArrayRef<int> devices, Fact fact) {
    std::optional<std::pair<int, uint64_t>> last;
    int lastClass = 0;
    for (int device : devices) {
      if (std::pair<int, uint64_t> key(classOf[device], fact(device)); key != last) {
        lastClass = renamed.try_emplace(key, nextClass + static_cast<int>(renamed.size())).first->second;
        last = key;
      }
      classOf[device] = lastClass;
    }
  }
  /// Calls of `divide` on disjoint devices count as one until this is called.
  void endFact() {
    nextClass += static_cast<int>(renamed.size());
    renamed.clear();
  }

  std::vector<int> classOf;

private:
  int nextClass = 1;
  llvm::SmallDenseMap<std::pair<int, uint64_t>, int, 8> renamed;
};

uint64_t bitsOf(double value) { return std::bit_cast<uint64_t>(value); }

std::vector<int> classify(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                          const CollectiveLinks &links) {
  Classes classes(plan.deviceCount());
  DeviceGroup all = DeviceGroup::firstDevices(plan.deviceCount());
  auto divideAll = [&](auto fact) {
    classes.divide(all.devices, fact);
    classes.endFact();
  };
  for (double DeviceModel::*rate : {&DeviceModel::fp32Flops, &DeviceModel::tf32Flops, &DeviceModel::bf16Flops,
                                    &DeviceModel::memoryBytesPerSecond, &DeviceModel::launchSeconds})
    divideAll([&](int device) { return bitsOf(cluster.devices[device].*rate); });
  divideAll([&](int device) { return std::bit_cast<uint64_t>(cluster.devices[device].measured.get()); });
  int64_t last = plan::microBatchCount(program, plan.maxBatch) - 1;
  for (int64_t rows : {plan.rowsAtOnce(program), plan::rowsOfMicroBatch(program, plan.maxBatch, last)})
    for (const plan::Split &split : plan.splits) {
      classes.divide(split.group.devices, [&](int device) { return split.bounds(rows, device).size; });
      classes.endFact();
    }
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    if (links.waveOf(index) == index)
      classes.endFact();
    uint64_t speed = 0;
    if (const GroupLink *link = links.linkOf(index)) {
      constexpr double probeBytes = 1 << 26;
      double demand = 1;
      for (const GroupLink::SharedLink &shared : link->sharedLinks())
        demand = std::max(demand, links.demandOn(index, shared));
      speed = bitsOf(demand * link->time(plan::CollectiveKind::AllGather, probeBytes).total());
    }
    classes.divide(program.steps[index].devices, [&](int) { return speed; });
  }
  return std::move(classes.classOf);
}

} // namespace

CollectiveLinks::CollectiveLinks(const plan::Program &program, const Cluster &cluster) {
  for (auto [index, step] : llvm::enumerate(program.steps)) {
    bool continuesWave = index > 0 && areOneWave(program.steps[index - 1], step);
    waves.push_back(continuesWave ? waves.back() : static_cast<int>(index));
    const auto *collective = std::get_if<plan::Collective>(&step.work);
    if (!collective || collective->kind == plan::CollectiveKind::Local) {
      links.push_back(nullptr);
      continue;
    }
    links.push_back(&byDevices.try_emplace(step.devices, cluster, step.devices).first->second);
    for (const GroupLink::SharedLink &shared : links.back()->sharedLinks())
      demands[{waves.back(), shared.id}] += shared.share;
  }
}

std::vector<int> findStandIns(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                              const CollectiveLinks &links) {
  std::vector<int> standIns(plan.deviceCount());
  std::iota(standIns.begin(), standIns.end(), 0);
  // Few devices are quick to simulate, and users compare each one's timeline with a measured one.
  constexpr int mostSimulatedInFull = 8;
  if (plan.deviceCount() <= mostSimulatedInFull)
    return standIns;
  std::vector<int> classOf = classify(plan, program, cluster, links);
  llvm::DenseMap<int, int> firstOfClass;
  for (auto [standIn, own] : llvm::zip(standIns, classOf))
    standIn = firstOfClass.try_emplace(own, standIn).first->second;

  llvm::DenseSet<const GroupLink *> seen;
  std::vector<llvm::ArrayRef<int>> groups;
  for (int index = 0; index < std::ssize(program.steps); ++index)
    if (links.linkOf(index) && seen.insert(links.linkOf(index)).second)
      groups.emplace_back(program.steps[index].devices);
  for (bool hasGrown = true; std::exchange(hasGrown, false);)
    for (llvm::ArrayRef<int> members : groups) {
      llvm::SmallDenseSet<int, 8> present;
      for (int device : members)
        if (standIns[device] == device)
          present.insert(classOf[device]);
      for (int device : members)
        if (!present.empty() && present.insert(classOf[device]).second) {
          standIns[device] = device;
          hasGrown = true;
        }
    }
  return standIns;
}

} // namespace allot
