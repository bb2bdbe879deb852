#include "ir/graph/ReshapeGroups.h"

#include <tuple>

namespace allot {

llvm::SmallVector<ReshapeGroup, 4> reshapeGroups(llvm::ArrayRef<Dim> from, llvm::ArrayRef<Dim> to) {
  llvm::SmallVector<ReshapeGroup, 4> groups;
  ReshapeGroup group;
  Extent fromCount, toCount;
  int fromAxis = 0, toAxis = 0;
  auto advance = [](llvm::ArrayRef<Dim> shape, int &axis, Extent &count, llvm::SmallVectorImpl<int> &axes) {
    if (!shape[axis].isOne())
      axes.push_back(axis);
    count = count * shape[axis++].size;
  };
  // Both running products only grow in this order, so stepping the smaller one meets every point where they
  // agree.
  auto rankOf = [](Extent count) {
    return std::tuple(count.batchPower, count.lengths ? count.lengths->degree : 0, count.scale);
  };
  while (fromAxis < std::ssize(from) || toAxis < std::ssize(to)) {
    if (toAxis == std::ssize(to) || (fromAxis < std::ssize(from) && rankOf(fromCount) <= rankOf(toCount)))
      advance(from, fromAxis, fromCount, group.from);
    else
      advance(to, toAxis, toCount, group.to);
    if (fromCount == toCount && !group.from.empty())
      groups.push_back(std::exchange(group, {}));
  }
  return groups;
}

} // namespace allot
