#pragma once

#include "ir/cluster/Timing.h"
#include "passes/placement/Choices.h"
#include "passes/placement/Place.h"

#include <map>

namespace allot {

/// The predicted seconds that a decision adds to a step. A forward decision pays for its backward work too.
class Prices {
public:
  Prices(const Module &module, const Graph &graph, const CompileOptions &options,
         const SearchWeights &weights);

  double ofNode(const Node &node, const Choice &choice) const;
  /// The update, and the reduction of the gradient between replicas. `access` reads or assigns the variable.
  double ofHome(const Node &access, const Choice &home) const;
  double ofConversion(Value value, const Layout &from, const Layout &to) const;

private:
  /// The largest share that a device gets.
  double shareOf(const Layout &layout) const;
  double bytesOf(Value value, const Layout &layout) const;
  double oneWay(Value value, const Layout &from, const Layout &to) const;

  const CompileOptions &options;
  SearchWeights weights;
  std::vector<bool> isActive, isWeight;
  mutable std::map<DeviceSet, GroupLink> links;
};

} // namespace allot
