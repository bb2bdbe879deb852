#pragma once

#include "ir/cluster/Groups.h"
#include "ir/cluster/Work.h"
#include "ir/plan/Plan.h"

#include <map>

// Turns work into predicted seconds. The search and the simulator share these, so that they agree.
// docs/cost-model.md gives the source of each constant.
namespace allot {

struct Link;
struct MeasuredCollective;

/// A transfer beside compute takes processors and memory bandwidth from it, for this share of its own
/// duration.
inline constexpr double overlapInterference = 0.25;

/// A whole step, with its launch.
double stepSeconds(const DeviceModel &device, const Work &work, plan::Precision arithmetic);

/// A generated kernel, without its launch.
double kernelSeconds(const DeviceModel &device, double flops, double bytes);

struct LibraryWork {
  Routine routine = Routine::Matmul;
  double flops = 0;
  /// Of both operands and the result.
  double bytes = 0;
};

/// A matmul, or the mean of a convolution's three directions, without its launch.
double librarySeconds(const DeviceModel &device, const LibraryWork &work, plan::Precision precision);

/// Large matmuls' rate on each device, as a share of the fastest one's. Equal devices give equal numbers.
std::vector<double> relativeSpeeds(const Cluster &cluster, plan::Precision precision);

/// Apart, because conversions that are launched together pay the latency once.
struct TransferTime {
  double latencySeconds = 0;
  double streamSeconds = 0;
  double total() const { return latencySeconds + streamSeconds; }
};

/// How a set of devices is joined. Making one is quadratic in the devices and using it is not, so keep it.
class GroupLink {
public:
  /// A way out of a PCIe switch, a socket or a host, which other groups may need at the same time.
  struct SharedLink {
    /// Equal for one link in all groups of a cluster.
    int id = 0;
    /// How much of it the group takes while it streams, up to 1.
    double share = 1;
    /// In a group of two, whether this is the way out of the one with the lower number.
    bool isOfFirst = false;
  };

  /// `devices` are distinct, in any order.
  GroupLink(const Cluster &cluster, llvm::ArrayRef<int> devices);
  /// The slowest of disjoint groups that communicate at once, sharing the links that they have in common.
  static GroupLink sideBySide(const Cluster &cluster, llvm::ArrayRef<DeviceSet> groups);

  /// For a tensor of `wholeBytes` in all, within one group.
  TransferTime time(plan::CollectiveKind kind, double wholeBytes) const;
  /// As `time`, from the links alone, even where this very collective was measured.
  TransferTime modelledTime(plan::CollectiveKind kind, double wholeBytes) const;

  /// Adds what all members together send, under the names of the links that carry it.
  void addTraffic(std::map<std::string, double> &bytes, plan::CollectiveKind kind, double wholeBytes) const;

  llvm::ArrayRef<SharedLink> sharedLinks() const { return shared; }
  /// The link that limits the group: the one between hosts if it has several. Null for one device.
  const Link *limitingLink() const { return limiting; }

private:
  /// The devices of one host, or the hosts, as a collective sees them.
  struct Tier {
    int partyCount = 1;
    /// What each party can send while it receives as much, and what it can when it only does one.
    double bytesPerSecond = 0, oneWayBytesPerSecond = 0;
    double latencySeconds = 0;
    bool reducesInSwitch = false;

    double streamSeconds(plan::CollectiveKind kind, double wholeBytes) const;
  };

  void addHost(const Cluster &cluster, llvm::ArrayRef<int> members);
  void addExits(const Cluster &cluster, llvm::ArrayRef<int> members);
  double hopSeconds(plan::CollectiveKind kind) const;

  std::shared_ptr<const Network> network;
  Tier withinHosts, betweenHosts;
  /// The most members that one host has.
  int widestHost = 1;
  double launchSeconds = 0, localBytesPerSecond = 0;
  /// How many times as long the streaming takes because of groups alongside.
  double contention = 1;
  const Link *limiting = nullptr, *slowestWithinHosts = nullptr;
  llvm::SmallVector<SharedLink, 2> shared;
  llvm::SmallVector<const MeasuredCollective *, 0> measured;
};

} // namespace allot
