#include "ir/graph/Layout.h"

#include "ir/graph/Builder.h"
#include "ir/graph/Ops.h"

namespace allot {
namespace {

using enum GridAxis;

std::optional<GridAxis> parseGridAxis(llvm::StringRef text) {
  for (GridAxis over : {Both, Across, Within})
    if (text == nameOf(over))
      return over;
  return std::nullopt;
}

/// Such as "sum" or "max:within".
std::string partialText(const Layout &layout) {
  GridAxis over = layout.across.isPartial() ? Across : Within;
  std::string text = nameOf(layout.along(over).reduction).str();
  return layout.isUniform() ? text : text + ":" + nameOf(over).str();
}

Layout sideOf(const Node &convert, llvm::StringRef side, const Node &holder) {
  Layout layout = Layout::of(holder.type, holder.group);
  auto [kind, over] = convert.attributes.text(side).split(':');
  std::optional<ReduceKind> reduction = parseReduceKind(kind);
  if (!reduction || holder.group.size() == 1)
    return layout;
  return layout.with(parseGridAxis(over).value_or(Both), Sharing::partial(*reduction));
}

bool cutsAlike(const Sharing &a, const Sharing &b) {
  return !a.isSplit() || !b.isSplit() || a.axis != b.axis || a.cut == b.cut;
}

/// A layout on the way between two on one grid, which no single conversion joins.
Layout stopOnGrid(const Layout &from, const Layout &to) {
  // Of the two orders in which the axes can change, the one that passes on less data goes first.
  std::optional<Layout> best;
  auto splitCount = [](const Layout &layout) { return layout.across.isSplit() + layout.within.isSplit(); };
  for (GridAxis over : {Within, Across})
    if (Layout stop = from.with(over, to.along(over)); stop.isValid() && isDirectConversion(from, stop) &&
                                                       isDirectConversion(stop, to) &&
                                                       (!best || splitCount(stop) > splitCount(*best)))
      best = std::move(stop);
  if (best)
    return *best;
  if (!from.within.isReplicated() && (from.across != to.across || !cutsAlike(from.within, to.within)))
    return from.with(Within, {});
  return from.with(Across, cutsAlike(from.across, to.across) ? to.across : Sharing());
}

Layout stopBetween(const Layout &from, const Layout &to) {
  if (from.isUniform() && to.isUniform())
    return Layout::replicated(to.group);
  if (from.group == to.group)
    return stopOnGrid(from, to);
  // Only uniform layouts pass between groups, so each row takes on the sharing that the rows have.
  const Layout &onGrid = from.isUniform() ? to : from;
  return onGrid.with(Within, onGrid.across);
}

} // namespace

Layout Layout::partial(DeviceGroup group, ReduceKind reduction) {
  Sharing sharing = group.size() == 1 ? Sharing() : Sharing::partial(reduction);
  return uniform(std::move(group), sharing);
}

Layout Layout::of(const TensorType &type, const DeviceGroup &group) {
  auto sharingAlong = [&](GridAxis over) {
    int axis = type.splitAxis(over);
    return axis < 0 ? Sharing() : Sharing::split(axis, *type.dim(axis).cut);
  };
  return {group, sharingAlong(Across), sharingAlong(Within)};
}

Layout Layout::with(GridAxis over, const Sharing &sharing) const {
  return {group, over == Within ? across : sharing, over == Across ? within : sharing};
}

TensorType Layout::localize(const TensorType &type) const {
  TensorType local = type.whole();
  for (GridAxis over : {Across, Within})
    if (const Sharing &sharing = along(over); sharing.isSplit())
      local.shape[sharing.axis].cut = {sharing.cut.parts, sharing.cut.unit, isUniform() ? Both : over};
  return local;
}

double Layout::shareOf(int rank, int64_t batch) const {
  auto share = [&](GridAxis over) {
    if (!along(over).isSplit())
      return 1.0;
    int64_t parts = along(over).cut.parts.at(batch);
    return static_cast<double>(group.shard(parts, rank, over).size) / static_cast<double>(parts);
  };
  return isUniform() ? share(Both) : share(Across) * share(Within);
}

Layout Layout::dual() const {
  auto dualOf = [&](const Sharing &sharing) {
    if (sharing.isSplit() || group.size() == 1)
      return sharing;
    return sharing.isPartial() ? Sharing() : Sharing::partial();
  };
  return {group, dualOf(across), dualOf(within)};
}

int64_t localBytes(const TensorType &type, const DeviceGroup &group, int rank, int64_t batch) {
  int64_t bytes = type.sizeBytes(batch);
  for (const Dim &dim : type.shape)
    if (dim.cut) {
      int64_t parts = dim.cut->parts.at(batch);
      bytes = bytes / parts * group.shard(parts, rank, dim.cut->over).size;
    }
  return bytes;
}

Layout sourceLayout(const Node &convert) { return sideOf(convert, "from", *convert.inputs[0]); }
Layout targetLayout(const Node &convert) { return sideOf(convert, "to", convert); }

bool namesPartialSide(llvm::StringRef text, const Node &holder) {
  auto [kind, axisName] = text.split(':');
  std::optional<GridAxis> over = parseGridAxis(axisName);
  return text.empty() || ((kind == "sum" || kind == "max") && over &&
                          (over == Both || holder.group.isGrid()) && holder.type.splitAxis(*over) < 0);
}

bool isPairwise(const Layout &from, const Layout &to) {
  const DeviceGroup &senders = from.group, &receivers = to.group;
  return senders.size() > 1 && senders.size() == receivers.size() && senders.columns == receivers.columns &&
         senders.weights == receivers.weights && from.across == to.across && from.within == to.within &&
         llvm::none_of(receivers.devices, [&](int device) { return senders.contains(device); });
}

bool isDirectConversion(const Layout &from, const Layout &to) {
  if (isPairwise(from, to))
    return true;
  if (from.isUniform() && to.isUniform())
    return cutsAlike(from.across, to.across);
  if (from.group != to.group)
    return false;
  if (from.across == to.across)
    return cutsAlike(from.within, to.within);
  // Where a row shares out its own shard, the columns hold no common tensor to convert.
  auto isNested = [](const Layout &layout) { return layout.isUniform() && layout.isSplit(); };
  return from.within == to.within && !isNested(from) && !isNested(to) && cutsAlike(from.across, to.across);
}

llvm::SmallVector<Layout, 2> conversionPath(const Layout &from, const Layout &to) {
  if (from == to)
    return {};
  if (isDirectConversion(from, to))
    return {to};
  Layout stop = stopBetween(from, to);
  llvm::SmallVector<Layout, 2> path = conversionPath(from, stop);
  path.append(conversionPath(stop, to));
  return path;
}

Value convert(Builder &b, Value value, const Layout &from, const Layout &to, const Attributes &extra) {
  if (b.failed())
    return value;
  DeviceGroup current = b.group();
  const Layout *held = &from;
  for (const Layout &next : conversionPath(from, to)) {
    Attributes attributes = extra;
    if (held->isPartial())
      attributes.setText("from", partialText(*held));
    if (next.isPartial())
      attributes.setText("to", partialText(next));
    b.setGroup(next.group);
    value = b.create(ops::convert, value, std::move(attributes), next.localize(value->type));
    if (b.failed())
      break;
    held = &next;
  }
  b.setGroup(std::move(current));
  return value;
}

GridAxis axisOfConversion(const Layout &from, const Layout &to) {
  if ((from.isUniform() && to.isUniform()) || from.group != to.group)
    return Both;
  return from.across == to.across ? Within : Across;
}

plan::CollectiveKind collectiveFor(const Layout &from, const Layout &to) {
  using Kind = plan::CollectiveKind;
  auto covers = [](const DeviceGroup &outer, const DeviceGroup &inner) {
    return outer.devices == inner.devices ||
           llvm::all_of(inner.devices, [&](int device) { return outer.contains(device); });
  };
  if (isPairwise(from, to))
    return Kind::Copy;
  GridAxis over = axisOfConversion(from, to);
  const Sharing &before = from.along(over), &after = to.along(over);
  if (after.isPartial()) {
    bool staysPut = before.isReplicated()
                        ? llvm::any_of(to.group.devices, [&](int id) { return from.group.contains(id); })
                        : covers(to.group, from.group);
    if (staysPut)
      return Kind::Local;
    return before.isPartial() ? Kind::Reduce : Kind::Copy;
  }
  if (before.isPartial()) {
    if (after.isSplit())
      return Kind::ReduceScatter;
    return to.group.size() == 1 ? Kind::Reduce : Kind::AllReduce;
  }
  if (before.isSplit()) {
    if (after.isSplit())
      return Kind::AllToAll;
    return to.group.size() == 1 ? Kind::Gather : Kind::AllGather;
  }
  if (covers(from.group, to.group))
    return Kind::Local;
  if (after.isSplit())
    return Kind::Scatter;
  return to.group.size() == 1 ? Kind::Copy : Kind::Broadcast;
}

Layout partialAfter(const TensorType &type, const DeviceGroup &group, llvm::ArrayRef<int64_t> axes,
                    ReduceKind kind) {
  Layout layout = Layout::of(type, group);
  for (Sharing *sharing : {&layout.across, &layout.within}) {
    int axis = sharing->axis;
    if (sharing->isSplit() && llvm::is_contained(axes, axis))
      *sharing = Sharing::partial(kind);
    else if (sharing->isSplit())
      sharing->axis -= static_cast<int>(llvm::count_if(axes, [&](int64_t gone) { return gone < axis; }));
  }
  return layout;
}

Value reduceEverywhere(Builder &b, ReduceKind kind, Value x, llvm::ArrayRef<int64_t> axes) {
  Value local = b.reduce(kind, x, axes);
  return convert(b, local, partialAfter(x->type, b.group(), axes, kind), Layout::of(local->type, b.group()));
}

} // namespace allot
