#pragma once

#include "codegen/lower/Strided.h"
#include "ir/graph/Layout.h"
#include "ir/plan/Plan.h"

namespace allot {

/// `type` as `layout`, which is not partial, holds it in `buffer`.
plan::Distributed distribute(plan::BufferId buffer, const TensorType &type, const AxisOrder &order,
                             const Layout &layout);

/// A direct conversion as the first of `lines` carries it out. The others differ only in their groups.
struct LineConversion {
  plan::Conversion conversion;
  /// Empty unless it runs along one axis of a grid.
  std::vector<DeviceGroup> lines;
};
/// The buffers are left for the caller to set.
LineConversion lowerConversion(const TensorType &type, const AxisOrder &order, const Layout &from,
                               const Layout &to, SizeTable &sizes);

/// What all programs of a plan share: sizes, variables and tables. It fills in the plan's store.
class Store {
public:
  /// Variables that no graph uses live on `defaultDevice`. The plan's devices and batch are set.
  Store(plan::Plan &plan, const Module &module, int defaultDevice);

  SizeTable sizes;
  llvm::StringMap<AxisOrder> variableOrders;

  bool isForGpu() const { return plan.backend == "cuda"; }
  plan::BufferId variable(llvm::StringRef name) const {
    return {plan::Space::Store, variableBuffers.lookup(name)};
  }
  plan::BufferId table(const Literal &table, const DeviceGroup &group);
  plan::Size localElementCount(plan::BufferId variable);
  /// Sized for `rows`, or for the largest batch if that is 0. It has no offsets yet.
  plan::Buffer bufferFor(const TensorType &type, const DeviceGroup &group, int64_t rows = 0);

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
