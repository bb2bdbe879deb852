#pragma once

#include "ir/cluster/Timing.h"

#include <map>

namespace allot {

/// A program's collectives, with the links that carry them. The arguments must outlive it.
class CollectiveLinks {
public:
  CollectiveLinks(const plan::Program &program, const Cluster &cluster);

  /// Null for a step that moves nothing between devices.
  const GroupLink *linkOf(int step) const { return links[step]; }
  /// A collective on a grid, or between two stages, is one step for each line or pair. Those steps form a
  /// wave, which goes by its first.
  int waveOf(int step) const { return waves[step]; }
  /// How much of a shared link all the steps of the wave take together; above 1 they slow each other.
  double demandOn(int step, const GroupLink::SharedLink &shared) const {
    return demands.at({waves[step], shared.id});
  }

private:
  std::map<DeviceSet, GroupLink> byDevices;
  std::vector<const GroupLink *> links;
  std::vector<int> waves;
  std::map<std::pair<int, int>, double> demands;
};

/// For each device, the one whose timeline it shares, which may be itself. Devices are alike if they have the
/// same rates, shards of the same sizes, and the same steps over equally fast links. A collective with a
/// member that stands for itself has one of each kind of its members.
std::vector<int> findStandIns(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                              const CollectiveLinks &links);

} // namespace allot
