#pragma once

#include "ir/cluster/Timing.h"
#include "passes/Options.h"
#include "passes/placement/Choices.h"
#include "passes/placement/Problem.h"
#include "passes/transforms/Bf16Analysis.h"

#include <llvm/ADT/DenseMap.h>

#include <map>

namespace allot {

/// All that the price of converting a value depends on, besides the layouts.
struct Traffic {
  /// Of the value, and of its gradient.
  int64_t sizeBytes = 0, gradientBytes = 0;
  bool isWeight = false, hasGradient = false;
};

/// The links that carry a direct conversion.
GroupLink linkFor(const Cluster &cluster, const Layout &from, const Layout &to);
/// The share of the tensor that the busiest row or column converts; 1 unless it runs along one axis of a
/// grid.
double shareInLine(const Layout &from, const Layout &to, int64_t batch);

/// The predicted seconds of one pass of `node` on `device`, which does `share` of its loops and touches
/// `bytes`.
double workSeconds(const Node &node, const Cost &cost, const DeviceModel &device,
                   const CompileOptions &options, double share, double bytes);

/// What a decision adds to a step. A forward decision pays for its backward work too. A price's holder is a
/// `LayoutId`.
class Prices {
public:
  Prices(const Module &module, const Graph &graph, const CompileOptions &options, LayoutTable &layouts);

  Price ofNode(const Node &node, const Choice &choice);
  /// The update, and the reduction of the gradient between replicas. `access` reads or assigns the variable.
  Price ofHome(const Node &access, LayoutId home);
  Traffic trafficOf(Value value) const;
  Price ofConversion(const Traffic &traffic, LayoutId from, LayoutId to);

  std::vector<double> sharesByDevice(LayoutId id) const;

private:
  /// One direct conversion, for a tensor of any size.
  struct Hop {
    const GroupLink *link = nullptr;
    plan::CollectiveKind kind = plan::CollectiveKind::Local;
    double share = 1, latencies = 1;
  };
  struct Path {
    llvm::SmallVector<Hop, 1> forward, backward;
  };
  /// A member that may be the last to finish.
  struct Straggler {
    const DeviceModel *device;
    double share;
  };

  Hop hopOf(const Layout &from, const Layout &to);
  const Path &pathOf(LayoutId from, LayoutId to);
  static double secondsOf(llvm::ArrayRef<Hop> hops, int64_t bytes, bool isWeight);
  /// As the plan's precision stores it.
  double bytesOf(Value value) const;
  double storedBytesOf(Value value) const;
  /// The same members for every layout of a group.
  llvm::ArrayRef<Straggler> stragglersOf(LayoutId id);

  const CompileOptions &options;
  LayoutTable &layouts;
  Bf16Analysis types;
  std::vector<bool> isActive, isWeight;
  llvm::StringMap<int> stateCounts;
  std::vector<double> speeds;
  /// How much of a value's size counts towards the peak.
  double residency = 1;
  std::map<std::tuple<int, int, GridAxis>, GroupLink> links;
  llvm::DenseMap<std::pair<LayoutId, LayoutId>, Path> paths;
  std::vector<std::vector<Straggler>> stragglers;
};

} // namespace allot
