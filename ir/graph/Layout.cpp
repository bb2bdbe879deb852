#include "ir/graph/Layout.h"

#include "ir/graph/Builder.h"
#include "ir/graph/Ops.h"

namespace allot {

Layout Layout::partial(DeviceGroup group, ReduceKind reduction) {
  if (group.size() == 1)
    return replicated(std::move(group));
  return {.group = std::move(group), .state = State::Partial, .reduction = reduction};
}

Layout Layout::of(const TensorType &type, const DeviceGroup &group) {
  int axis = type.splitAxis();
  return axis < 0 ? replicated(group) : split(group, axis, *type.dim(axis).cut);
}

TensorType Layout::localize(const TensorType &type) const {
  TensorType local = type.whole();
  if (isSplit())
    local.shape[axis].cut = cut;
  return local;
}

Layout Layout::dual() const {
  if (isSplit())
    return *this;
  return isPartial() ? replicated(group) : partial(group);
}

static Layout sideOf(const Node &convert, llvm::StringRef side, const Node &holder) {
  if (std::optional<ReduceKind> reduction = parseReduceKind(convert.attributes.text(side)))
    return Layout::partial(holder.group, *reduction);
  return Layout::of(holder.type, holder.group);
}

Layout sourceLayout(const Node &convert) { return sideOf(convert, "from", *convert.inputs[0]); }
Layout targetLayout(const Node &convert) { return sideOf(convert, "to", convert); }

bool isDirectConversion(const Layout &from, const Layout &to) {
  return !from.isSplit() || !to.isSplit() || from.axis != to.axis || from.cut == to.cut;
}

Value convert(Builder &b, Value value, const Layout &from, const Layout &to, const Attributes &extra) {
  if (from == to || b.failed())
    return value;
  if (!isDirectConversion(from, to)) {
    Layout whole = Layout::replicated(to.group);
    return convert(b, convert(b, value, from, whole, extra), whole, to, extra);
  }
  Attributes attributes = extra;
  if (from.isPartial())
    attributes.setText("from", nameOf(from.reduction));
  if (to.isPartial())
    attributes.setText("to", nameOf(to.reduction));
  DeviceGroup current = b.group();
  b.setGroup(to.group);
  Value result = b.create(ops::convert, value, std::move(attributes), to.localize(value->type));
  b.setGroup(std::move(current));
  return result;
}

plan::CollectiveKind collectiveFor(const Layout &from, const Layout &to) {
  using Kind = plan::CollectiveKind;
  auto covers = [](const DeviceGroup &outer, const DeviceGroup &inner) {
    return llvm::all_of(inner.devices, [&](int device) { return outer.contains(device); });
  };
  bool isWhole = from.state == Layout::State::Replicated;
  if (to.isPartial()) {
    bool staysPut = isWhole ? llvm::any_of(to.group.devices, [&](int id) { return from.group.contains(id); })
                            : covers(to.group, from.group);
    if (staysPut)
      return Kind::Local;
    return from.isPartial() ? Kind::Reduce : Kind::Copy;
  }
  if (from.isPartial()) {
    if (to.isSplit())
      return Kind::ReduceScatter;
    return to.group.size() == 1 ? Kind::Reduce : Kind::AllReduce;
  }
  if (from.isSplit()) {
    if (to.isSplit())
      return Kind::AllToAll;
    return to.group.size() == 1 ? Kind::Gather : Kind::AllGather;
  }
  if (covers(from.group, to.group))
    return Kind::Local;
  if (to.isSplit())
    return Kind::Scatter;
  return to.group.size() == 1 ? Kind::Copy : Kind::Broadcast;
}

} // namespace allot
