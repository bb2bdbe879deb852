#pragma once

#include "codegen/Strided.h"
#include "ir/graph/Layout.h"
#include "ir/plan/Plan.h"

namespace allot {

/// `type` as `layout` holds it, in `buffer`. An axis that `layout` or `other` cuts is factored into outer,
/// parts and unit, so that the two sides of a conversion get the same extents.
plan::Distributed distribute(plan::BufferId buffer, const TensorType &type, const AxisOrder &order,
                             const Layout &layout, const Layout &other = {});

/// What all programs of a plan share: sizes, variables and tables. It fills in the plan's store.
class Store {
public:
  /// Variables that no graph uses live on `defaultDevice`. The plan's devices and batch are set.
  Store(plan::Plan &plan, const Module &module, int defaultDevice);

  SizeTable sizes;
  llvm::StringMap<AxisOrder> variableOrders;

  plan::BufferId variable(llvm::StringRef name) const {
    return {plan::Space::Store, variableBuffers.lookup(name)};
  }
  plan::BufferId table(const Literal &table, const DeviceGroup &group);
  plan::Size localElementCount(plan::BufferId variable);
  /// Sized for the largest batch, with no offsets yet.
  plan::Buffer bufferFor(const TensorType &type, const DeviceGroup &group);

  /// Describes the variables in the plan, once all programs have chosen their orders.
  void finish();

private:
  plan::BufferId add(Variable variable);

  plan::Plan &plan;
  /// By buffer.
  std::vector<Variable> variables;
  llvm::StringMap<int> variableBuffers;
  std::vector<int> tableBuffers;
};

} // namespace allot
