#include "passes/attention/Aligned.h"

#include "ir/graph/Ops.h"
#include "ir/graph/ReshapeGroups.h"

namespace allot {
namespace {

using enum Aligned::Axis::Role;

Ints axesPlaying(const Aligned &aligned, Aligned::Axis::Role role) {
  Ints axes = axesOf(aligned.value->type.rank());
  llvm::erase_if(axes, [&](int64_t axis) { return !aligned.plays(axis, role); });
  return axes;
}

/// Outermost first.
Ints stackAxesOf(const Aligned &aligned) {
  Ints axes = axesPlaying(aligned, Stack);
  llvm::sort(axes,
             [&](int64_t a, int64_t b) { return !aligned.axes[a].stride.divides(aligned.axes[b].stride); });
  return axes;
}

/// How many matrices lie between one return of the axis to its start and the next.
Extent spanOf(const Aligned &aligned, int64_t axis) {
  return aligned.axes[axis].stride * aligned.value->type.dim(axis).size;
}

std::optional<Aligned> throughReshape(const Aligned &result) {
  Value operand = result.value->inputs[0];
  Aligned aligned{operand, llvm::SmallVector<Aligned::Axis, 5>(operand->type.rank())};
  for (const ReshapeGroup &group : reshapeGroups(operand->type.shape, result.value->type.shape)) {
    Aligned::Axis next = result.axes[group.to.back()];
    if (next.role != Stack && (group.from.size() > 1 || group.to.size() > 1))
      return std::nullopt;
    for (auto [outer, inner] : llvm::zip(group.to, llvm::drop_begin(group.to)))
      if (result.axes[outer].role != Stack || result.axes[outer].stride != spanOf(result, inner))
        return std::nullopt;
    for (int axis : llvm::reverse(group.from)) {
      aligned.axes[axis] = next;
      next.stride = spanOf(aligned, axis);
    }
  }
  return aligned;
}

/// Gives `copy` the matrices from stride `low` up to stride `high`, and the last two extents of `shape`.
Value arrange(Builder &b, const Aligned &aligned, Value copy, Extent low, Extent high, const Shape &shape) {
  const TensorType &type = aligned.value->type;
  Ints order, positions;
  Shape whole;
  auto addGap = [&](Extent extent) {
    if (extent != 1)
      whole.emplace_back(extent);
  };
  auto addAxis = [&](int64_t axis) {
    order.push_back(axis);
    positions.push_back(std::ssize(whole));
    whole.push_back(type.dim(axis));
  };
  for (int64_t axis : stackAxesOf(aligned)) {
    addGap(high / spanOf(aligned, axis));
    addAxis(axis);
    high = aligned.axes[axis].stride;
  }
  addGap(high / low);
  for (auto [role, dim] : {std::pair(Row, shape[2]), {Column, shape[3]}})
    if (Ints axes = axesPlaying(aligned, role); axes.empty())
      addGap(dim.size);
    else
      addAxis(axes[0]);
  Shape own;
  for (int64_t axis : order)
    own.push_back(type.dim(axis));
  order.append(axesOf(type.rank(), order));
  return b.reshape(b.broadcast(b.reshape(b.transpose(copy, order), own), whole, positions), shape);
}

} // namespace

Aligned Aligned::ofMatrices(Value value) {
  int rank = value->type.rank();
  Aligned aligned{value};
  for (int axis = 0; axis < rank - 2; ++axis)
    aligned.axes.push_back(
        {Stack, elementCount(llvm::ArrayRef(value->type.shape).drop_back(2).drop_front(axis + 1))});
  aligned.axes.append({{Row}, {Column}});
  return aligned;
}

Aligned Aligned::transposed() const {
  Aligned other = *this;
  for (Axis &axis : other.axes)
    if (axis.role != Stack)
      axis.role = axis.role == Row ? Column : Row;
  return other;
}

bool Aligned::has(Axis::Role role) const { return !axesPlaying(*this, role).empty(); }

std::optional<Aligned> Aligned::throughView() const {
  if (value->is(ops::reshape))
    return throughReshape(*this);
  if (value->is(ops::transpose)) {
    Aligned operand = with(value->inputs[0]);
    for (auto [axis, source] : llvm::zip(axes, value->attributes.ints("perm")))
      operand.axes[source] = axis;
    return operand;
  }
  if (!value->is(ops::broadcast))
    return std::nullopt;
  Aligned operand{value->inputs[0]};
  for (int64_t axis : value->attributes.ints("axes"))
    operand.axes.push_back(axes[axis]);
  return operand;
}

Aligned Aligned::underViews() const {
  Aligned base = *this;
  while (std::optional<Aligned> operand = base.throughView())
    base = std::move(*operand);
  return base;
}

Extent Aligned::repeats(Extent count) const {
  Ints stackAxes = stackAxesOf(*this);
  return stackAxes.empty() ? count : axes[stackAxes.back()].stride;
}

Value spreadOut(Builder &b, const Aligned &aligned, Value copy, const StackShape &shape, Extent repeats) {
  return arrange(b, aligned, copy, repeats, shape.batch * shape.heads,
                 {shape.batch, shape.heads / repeats, shape.rows, shape.columns});
}

Value keepCompact(Builder &b, const Aligned &aligned, Value copy, const StackShape &shape) {
  Ints stackAxes = stackAxesOf(aligned);
  bool hasBatch = !stackAxes.empty() && !spanOf(aligned, stackAxes.front()).divides(shape.heads);
  bool hasHeads = !shape.heads.divides(aligned.repeats(shape.heads));
  auto orOne = [](bool isKept, Extent extent) { return isKept ? extent : Extent(1); };
  return arrange(b, aligned, copy, orOne(!hasHeads, shape.heads), shape.heads * orOne(hasBatch, shape.batch),
                 {orOne(hasBatch, shape.batch), orOne(hasHeads, shape.heads),
                  orOne(aligned.has(Row), shape.rows), orOne(aligned.has(Column), shape.columns)});
}

} // namespace allot
