#include "codegen/Store.h"

namespace allot {

plan::Distributed distribute(plan::BufferId buffer, const TensorType &type, const AxisOrder &order,
                             const Layout &layout, const Layout &other) {
  plan::Distributed result{
      .buffer = buffer, .group = layout.group, .state = layout.state, .reduction = layout.reduction};
  llvm::SmallVector<int> firstFactor;
  for (int axis = 0; axis < type.rank(); ++axis) {
    firstFactor.push_back(static_cast<int>(result.extents.size()));
    auto cuts = [&](const Layout &side) { return side.isSplit() && side.axis == axis; };
    if (!cuts(layout) && !cuts(other)) {
      result.extents.push_back(toSize(type.dim(axis).size));
      continue;
    }
    Dim dim(type.dim(axis).size, cuts(layout) ? layout.cut : other.cut);
    if (dim.outer() != 1)
      result.extents.push_back(toSize(dim.outer()));
    if (cuts(layout))
      result.axis = static_cast<int>(result.extents.size());
    result.extents.push_back(toSize(dim.cut->parts));
    if (dim.cut->unit != 1)
      result.extents.push_back(toSize(dim.cut->unit));
  }
  firstFactor.push_back(static_cast<int>(result.extents.size()));
  for (int64_t axis : order)
    for (int factor = firstFactor[axis]; factor < firstFactor[axis + 1]; ++factor)
      result.order.push_back(factor);
  return result;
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

plan::Buffer Store::bufferFor(const TensorType &type, const DeviceGroup &group) {
  plan::Buffer buffer{type.element, std::vector<plan::Allocation>(plan.deviceCount())};
  Layout layout = Layout::of(type, group);
  int64_t wholeBytes = type.sizeBytes(plan.maxBatch), parts = layout.cut.parts.at(plan.maxBatch);
  for (auto [rank, device] : llvm::enumerate(group.devices))
    buffer.onDevice[device].sizeBytes =
        layout.isSplit() ? wholeBytes / parts * group.shard(parts, static_cast<int>(rank)).size : wholeBytes;
  return buffer;
}

void Store::finish() {
  for (const Variable &stored : variables) {
    AxisOrder order = variableOrders.try_emplace(stored.name, rowMajor(stored.type.rank())).first->second;
    plan.variables.push_back(
        {.signature = {stored.name, stored.type.element, wholeSizes(stored.type.shape)},
         .role = stored.role,
         .home = distribute(variable(stored.name), stored.type, order, Layout::of(stored.type, stored.group)),
         .initial = stored.initial});
  }
  plan.splits = sizes.splits();
}

} // namespace allot
