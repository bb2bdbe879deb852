#include "frontend/Limits.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

// Operators that cut tensors into parts and join them, and sequences of such parts.
namespace allot::frontend {
namespace {

/// Exporters write "to the end" as a bound at least this large. tf2onnx's is the smallest.
constexpr int64_t openBound = 1'000'000'000;

/// Clamps a bound as ONNX does, to lie from `least` to `size` - `margin`. Nothing if the result is no extent,
/// as B - 1 is not, or if it is clamped only in some runs.
std::optional<Extent> resolveBound(Extent bound, Extent size, int64_t least, int64_t margin) {
  std::optional<Extent> greatest = subtractExtents(size, margin);
  if (!size.isStatic() && bound.isStatic() && (bound.scale <= -openBound || bound.scale >= openBound))
    return bound.scale < 0 ? Extent(least) : greatest;
  std::optional<Extent> position = isAlwaysAtMost(0, bound)    ? bound
                                   : isAlwaysAtMost(bound, -1) ? addExtents(bound, size)
                                                               : std::nullopt;
  if (!position || !greatest)
    return std::nullopt;
  if (isAlwaysAtMost(*greatest, *position))
    return greatest;
  if (isAlwaysAtMost(*position, least))
    return least;
  return isAlwaysAtMost(least, *position) && isAlwaysAtMost(*position, *greatest) ? position : std::nullopt;
}

/// How many steps of `stride` start within `length`.
std::optional<Extent> countOf(Extent length, int64_t stride) {
  if (isAlwaysAtMost(length, 0))
    return 0;
  std::optional<Extent> raised = Extent(stride).divides(length) ? length : addExtents(length, stride - 1);
  return raised && isAlwaysAtMost(0, *raised) ? divideExtents(*raised, stride) : std::nullopt;
}

Value sliceAxis(Builder &b, Value x, int64_t axis, Extent from, Extent to, int64_t step) {
  if (step == 0)
    return b.fail("a step is 0", "use a positive or a negative step");
  step = std::clamp(step, -maxElementScale, maxElementScale);
  Extent size = x->type.dim(axis).size;
  int64_t backwards = step < 0 ? 1 : 0;
  std::optional<Extent> start = resolveBound(from, size, 0, backwards),
                        end = resolveBound(to, size, -backwards, backwards);
  std::optional<Extent> length = start && end ? subtractExtents(*end, *start) : std::nullopt;
  std::optional<Extent> count =
      length ? countOf(*length * (backwards ? -1 : 1), std::abs(step)) : std::nullopt;
  if (!count) {
    bool hasLengths = size.lengths || from.lengths || to.lengths;
    return b.fail("cannot take " + from.str() + ":" + to.str() + " of axis " + llvm::Twine(axis) + " of " +
                      x->type.str() + (hasLengths ? " at every length" : " at every batch"),
                  hasLengths ? "narrow the range of --dim, so that the slice always fits in the axis"
                             : "slice the batch only at multiples of its size");
  }
  return b.slice(x, axis, count == 0 ? 0 : *start, *count, count == 0 || count == 1 ? 1 : step);
}

llvm::Expected<Value> lowerSlice(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(std::vector<Extent> starts, node.extents(1, "starts"));
  ALLOT_ASSIGN(std::vector<Extent> ends, node.extents(2, "ends"));
  ALLOT_ASSIGN(Ints listed, node.integers(3, "axes"));
  ALLOT_ASSIGN(Ints axes,
               node.axes(listed.empty() ? axisRange(0, std::ssize(starts)) : listed, x->type.rank()));
  ALLOT_ASSIGN(Ints steps, node.integers(4));
  if (steps.empty())
    steps.assign(starts.size(), 1);
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    return node.fail("its starts, ends, axes and steps differ in length", "give one of each for every axis");
  for (size_t i = 0; i < axes.size() && !b.failed(); ++i) {
    Value part = sliceAxis(b, x, axes[i], starts[i], ends[i], steps[i]);
    if (part == x && (starts[i] != 0 || ends[i].scale < openBound || steps[i] != 1))
      node.annotations().notePositionDependence(b, x, axes[i]);
    x = part;
  }
  return x;
}

/// Parts of `length` each, but for a shorter last one.
llvm::Expected<std::vector<Extent>> equalParts(OnnxNode &node, Extent size, Extent length) {
  if (length.scale < 1 || length.batchPower != size.batchPower || length.lengths != size.lengths ||
      size.scale / length.scale > maxParts)
    return node.fail("cannot split " + size.str() + " into parts of " + length.str(),
                     "split into a fixed number of parts, at most " + llvm::Twine(maxParts));
  std::vector<Extent> lengths;
  for (int64_t left = size.scale; left > 0; left -= length.scale)
    lengths.emplace_back(std::min(left, length.scale), size.batchPower, size.lengths);
  return lengths;
}

llvm::Expected<std::vector<Value>> split(OnnxNode &node, Builder &b, int64_t axis,
                                         llvm::ArrayRef<Extent> lengths) {
  Value x = node.input(0);
  std::vector<Value> parts;
  std::optional<Extent> start = 0;
  for (Extent length : lengths)
    if (start) {
      parts.push_back(b.slice(x, axis, *start, length));
      start = addExtents(*start, length);
    }
  if (parts.size() == 1)
    node.annotations().notePositionDependence(b, x, axis);
  if (start != x->type.dim(axis).size) {
    llvm::consumeError(b.takeError());
    return node.fail("the parts " + shapeText(Shape(lengths.begin(), lengths.end())) +
                         " do not add up to axis " + llvm::Twine(axis) + " of " + x->type.str(),
                     "correct their lengths");
  }
  return parts;
}

llvm::Expected<Value> lowerSplit(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  ALLOT_ASSIGN(std::vector<Extent> lengths, node.extents(1, "split"));
  auto count = static_cast<int64_t>(node.outputCount());
  Extent size = node.input(0)->type.dim(axis).size;
  if (lengths.empty() && size.lengths && !size.hasBatch()) {
    Extent length = *divideExtents(*addExtents(size, count - 1), count);
    lengths.assign(count - 1, length);
    lengths.push_back(*subtractExtents(size, length * (count - 1)));
  } else if (lengths.empty()) {
    Extent length(std::max<int64_t>(llvm::divideCeilSigned(size.scale, count), 1), size.batchPower,
                  size.lengths);
    if (!size.isStatic() && size.scale % count != 0)
      return node.fail("cannot split " + size.str() + " into " + llvm::Twine(count) +
                           " equal parts at every batch",
                       "split another axis");
    ALLOT_ASSIGN(lengths, equalParts(node, size, length));
    lengths.resize(count, 0);
  }
  if (std::ssize(lengths) != count)
    return node.fail("has " + llvm::Twine(lengths.size()) + " lengths for " + llvm::Twine(count) + " outputs",
                     "give one length for each output");
  ALLOT_ASSIGN(std::vector<Value> parts, split(node, b, axis, lengths));
  for (auto [position, part] : llvm::enumerate(parts))
    node.setOutput(position, {part});
  return nullptr;
}

llvm::Expected<Value> lowerSplitToSequence(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  ALLOT_ASSIGN(std::vector<Extent> lengths, node.extents(1));
  if (!node.input(1) || node.input(1)->type.rank() == 0) {
    ALLOT_ASSIGN(lengths,
                 equalParts(node, node.input(0)->type.dim(axis).size, lengths.empty() ? 1 : lengths[0]));
  }
  ALLOT_ASSIGN(std::vector<Value> parts, split(node, b, axis, lengths));
  if (!node.input(1) && !node.flag("keepdims", true))
    for (Value &part : parts)
      part = selectIndex(b, part, axis, 0);
  node.setOutput(0, {.sequence = parts});
  return nullptr;
}

llvm::Expected<Value> join(OnnxNode &node, Builder &b, std::vector<Value> parts) {
  if (parts.empty())
    return node.fail("the sequence is empty", "give it at least one tensor");
  bool stacks = node.flag("new_axis");
  int rank = parts[0]->type.rank();
  ALLOT_ASSIGN(int64_t axis, node.axis(node.integer("axis", 1), rank + (stacks ? 1 : 0)));
  for (Value &part : parts)
    if (stacks && part->type.rank() == rank)
      part = node.annotations().unsqueeze(b, part, {axis});
  return b.concat(parts, axis);
}

llvm::Expected<Value> lowerConcat(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(std::vector<Value> parts, node.inputs());
  return join(node, b, std::move(parts));
}

/// A position from 0 to the sequence's length - 1 + `extra`.
llvm::Expected<int64_t> sequencePosition(OnnxNode &node, size_t input, int64_t extra) {
  ALLOT_ASSIGN(Scalar given, node.scalar(input));
  int64_t length = std::ssize(node.inputSequence());
  if (given.integer < -length || given.integer >= length + extra)
    return node.fail("position " + llvm::Twine(given.integer) + " is outside a sequence of " +
                         llvm::Twine(length),
                     "correct the position");
  return given.integer < 0 ? given.integer + length : given.integer;
}

llvm::Expected<Value> lowerSequenceAt(OnnxNode &node, Builder &) {
  ALLOT_ASSIGN(int64_t position, sequencePosition(node, 1, 0));
  return node.inputSequence()[position];
}

llvm::Expected<Value> lowerSequenceInsert(OnnxNode &node, Builder &) {
  std::vector<Value> parts = node.inputSequence();
  int64_t position = std::ssize(parts);
  if (node.input(2)) {
    ALLOT_ASSIGN(position, sequencePosition(node, 2, 1));
  }
  if (std::ssize(parts) >= maxInsertions)
    return node.fail("the sequence grows past " + llvm::Twine(maxInsertions) + " tensors", "keep it shorter");
  parts.insert(parts.begin() + position, node.input(1));
  node.setOutput(0, {.sequence = parts});
  return nullptr;
}

llvm::Expected<Value> lowerSequenceConstruct(OnnxNode &node, Builder &) {
  ALLOT_ASSIGN(std::vector<Value> parts, node.inputs());
  node.setOutput(0, {.sequence = parts});
  return nullptr;
}

} // namespace

void addSliceOperators(OperatorTable &table) {
  constexpr llvm::StringLiteral alongBatch = "Along the batch, only at multiples of its size";
  table["Slice"] = {.lower = lowerSlice, .constantInputs = {1, 2, 3, 4}, .limits = alongBatch};
  table["Split"] = {.lower = lowerSplit, .constantInputs = {1}, .limits = alongBatch};
  table["Concat"] = {lowerConcat};
  table["SplitToSequence"] = {lowerSplitToSequence, {1}};
  table["SequenceConstruct"] = table["SequenceEmpty"] = {lowerSequenceConstruct};
  table["SequenceAt"] = {lowerSequenceAt, {1}, Operands::SequenceFirst};
  table["SequenceInsert"] = {lowerSequenceInsert, {2}, Operands::SequenceFirst};
  table["SequenceLength"] = {
      .lower =
          [](OnnxNode &node, Builder &b) {
            return b.splat(Scalar::fromInteger(ElementType::I64, std::ssize(node.inputSequence())));
          },
      .operands = Operands::SequenceFirst};
  table["ConcatFromSequence"] = {
      .lower = [](OnnxNode &node, Builder &b) { return join(node, b, node.inputSequence()); },
      .operands = Operands::SequenceFirst};
}

} // namespace allot::frontend
