#include "codegen/lower/SizeTable.h"

namespace allot {

using Symbol = plan::Size::Symbol;

plan::Sizes wholeSizes(llvm::ArrayRef<Dim> shape) {
  plan::Sizes sizes;
  for (const Dim &dim : shape)
    sizes.push_back(toSize(dim.size));
  return sizes;
}

int SizeTable::indexOf(const Cut &cut, const DeviceGroup &group) {
  plan::Split split{cut.parts.scale, cut.parts.batchPower, group, cut.over};
  auto found = llvm::find(splitList, split);
  if (found == splitList.end())
    found = splitList.insert(found, std::move(split));
  return static_cast<int>(found - splitList.begin());
}

plan::Size SizeTable::shardSize(const Cut &cut, const DeviceGroup &group) {
  return plan::Size::of({Symbol::ShardSize, indexOf(cut, group)});
}

plan::Size SizeTable::shardBegin(const Cut &cut, const DeviceGroup &group) {
  return plan::Size::of({Symbol::ShardBegin, indexOf(cut, group)});
}

plan::Size SizeTable::localSize(const Dim &dim, const DeviceGroup &group) {
  return dim.cut ? shardSize(*dim.cut, group) * toSize(dim.size / dim.cut->parts) : toSize(dim.size);
}

plan::Sizes SizeTable::localSizes(Value value) {
  plan::Sizes sizes;
  for (const Dim &dim : value->type.shape)
    sizes.push_back(localSize(dim, value->group));
  return sizes;
}

} // namespace allot
