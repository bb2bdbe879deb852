#include "codegen/lower/Store.h"

#include "passes/transforms/KeepWeightCopies.h"

namespace allot {
namespace {

/// A tensor's axes, with each that some sharing splits factored into outer, parts and unit.
class FactoredAxes {
public:
  FactoredAxes(const TensorType &type, const AxisOrder &axisOrder, llvm::ArrayRef<Sharing> sharings)
      : partsAt(type.rank()) {
    llvm::SmallVector<int> firstFactor;
    for (int axis = 0; axis < type.rank(); ++axis) {
      firstFactor.push_back(static_cast<int>(extents.size()));
      const Sharing *split =
          llvm::find_if(sharings, [&](const Sharing &side) { return side.isSplit() && side.axis == axis; });
      if (split == sharings.end()) {
        extents.push_back(toSize(type.dim(axis).size));
        continue;
      }
      if (Extent outer = Dim(type.dim(axis).size, split->cut).outer(); outer != 1)
        extents.push_back(toSize(outer));
      partsAt[axis] = static_cast<int>(extents.size());
      extents.push_back(toSize(split->cut.parts));
      if (split->cut.unit != 1)
        extents.push_back(toSize(split->cut.unit));
    }
    firstFactor.push_back(static_cast<int>(extents.size()));
    for (int64_t axis : axisOrder)
      for (int factor = firstFactor[axis]; factor < firstFactor[axis + 1]; ++factor)
        order.push_back(factor);
  }

  /// The factor that `sharing` shares out, or -1.
  int factorOf(const Sharing &sharing) const { return sharing.isSplit() ? partsAt[sharing.axis] : -1; }
  void narrow(const Sharing &split, plan::Size parts) { extents[factorOf(split)] = std::move(parts); }

  plan::Distributed heldBy(const DeviceGroup &group, const Sharing &sharing) const {
    return {.extents = extents,
            .order = order,
            .group = group,
            .state = sharing.state,
            .axis = std::max(factorOf(sharing), 0),
            .reduction = sharing.reduction};
  }

private:
  plan::Sizes extents;
  llvm::SmallVector<int, 6> order, partsAt;
};

} // namespace

plan::Distributed distribute(plan::BufferId buffer, const TensorType &type, const AxisOrder &order,
                             const Layout &layout) {
  FactoredAxes axes(type, order, {layout.across, layout.within});
  plan::Distributed held = axes.heldBy(layout.group, layout.across);
  held.buffer = buffer;
  if (!layout.isUniform()) {
    held.state = plan::Distributed::Tiled;
    held.axis = axes.factorOf(layout.across);
    held.withinAxis = axes.factorOf(layout.within);
  }
  return held;
}

LineConversion lowerConversion(const TensorType &type, const AxisOrder &order, const Layout &from,
                               const Layout &to, SizeTable &sizes) {
  FactoredAxes axes(type, order, {from.across, from.within, to.across, to.within});
  GridAxis over = axisOfConversion(from, to);
  if (over == GridAxis::Both)
    return {{axes.heldBy(from.group, from.across), axes.heldBy(to.group, to.across)}};
  if (const Sharing &kept = from.along(otherAxis(over)); kept.isSplit())
    axes.narrow(kept, sizes.shardSize({kept.cut.parts, kept.cut.unit, otherAxis(over)}, from.group));
  std::vector<DeviceGroup> lines = from.group.lines(over);
  plan::Conversion first{axes.heldBy(lines[0], from.along(over)), axes.heldBy(lines[0], to.along(over))};
  return {std::move(first), std::move(lines)};
}

Store::Store(plan::Plan &plan, const Module &module, int defaultDevice) : plan(plan) {
  for (Variable variable : module.variables()) {
    if (variable.group.empty())
      variable.group = DeviceGroup::single(defaultDevice);
    add(std::move(variable));
  }
}

plan::BufferId Store::add(Variable variable) {
  int index = static_cast<int>(variables.size());
  variableBuffers[variable.name] = index;
  plan.store.buffers.push_back(bufferFor(variable.type, variable.group));
  variables.push_back(std::move(variable));
  return {plan::Space::Store, index};
}

plan::BufferId Store::table(const Literal &table, const DeviceGroup &group) {
  for (int index : tableBuffers)
    if (const Variable &known = variables[index];
        known.group == group && known.type.element == table.type && known.initial == table.data)
      return {plan::Space::Store, index};
  std::string name = "$table" + std::to_string(tableBuffers.size());
  while (variableBuffers.contains(name))
    name += "'";
  plan::BufferId buffer = add({.name = name,
                               .type = {table.type, {table.count()}},
                               .role = VariableRole::Constant,
                               .initial = table.data,
                               .group = group});
  tableBuffers.push_back(buffer.index);
  return buffer;
}

plan::Size Store::localElementCount(plan::BufferId variable) {
  plan::Size count = 1;
  for (const Dim &dim : variables[variable.index].type.shape)
    count *= sizes.localSize(dim, variables[variable.index].group);
  return count;
}

plan::Buffer Store::bufferFor(const TensorType &type, const DeviceGroup &group, int64_t rows) {
  plan::Buffer buffer{type.element, std::vector<plan::Allocation>(plan.deviceCount())};
  for (auto [rank, device] : llvm::enumerate(group.devices))
    buffer.onDevice[device].sizeBytes =
        localBytes(type, group, static_cast<int>(rank), rows > 0 ? rows : plan.maxBatch);
  return buffer;
}

void Store::finish() {
  for (const Variable &stored : variables) {
    AxisOrder order = variableOrders.try_emplace(stored.name, rowMajor(stored.type.rank())).first->second;
    if (isWeightCopy(stored))
      continue;
    plan.variables.push_back(
        {.signature = {stored.name, stored.type.element, wholeSizes(stored.type.shape)},
         .role = stored.role,
         .home = distribute(variable(stored.name), stored.type, order, Layout::of(stored.type, stored.group)),
         .initial = stored.initial,
         .aliases = stored.aliases});
  }
  plan.splits = sizes.splits();
}

} // namespace allot
