#pragma once

#include "ir/graph/Graph.h"
#include "ir/plan/Size.h"

namespace allot {

plan::Sizes wholeSizes(llvm::ArrayRef<Dim> shape);

/// Turns the graph's cuts into the plan's symbols, and collects the splits that those refer to.
class SizeTable {
public:
  plan::Size shardSize(const Cut &cut, const DeviceGroup &group);
  plan::Size shardBegin(const Cut &cut, const DeviceGroup &group);
  /// How much of a dimension a member of `group` holds.
  plan::Size localSize(const Dim &dim, const DeviceGroup &group);
  plan::Sizes localSizes(Value value);

  llvm::ArrayRef<plan::Split> splits() const { return splitList; }

private:
  int indexOf(const Cut &cut, const DeviceGroup &group);

  std::vector<plan::Split> splitList;
};

} // namespace allot
