#include "frontend/lower/Scatter.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/FxNodes.h"
#include "frontend/onnx/OnnxNode.h"
#include "ir/graph/Ops.h"

namespace allot::frontend {
namespace {

/// I64 indices from 0 to `size` - 1, of which ONNX counts negative ones from the end. Those known now are
/// checked now, and the others as the model runs.
Value checkedIndices(OnnxNode &node, Builder &b, Value indices, Extent size) {
  if (b.failed())
    return indices;
  if (isFloat(indices->type.element) || indices->type.element == ElementType::Bool)
    return b.fail("the indices are " + indices->type.str(), "give them as integers");
  indices = b.cast(indices, ElementType::I64);
  Value length = b.size(size, ElementType::I64);
  Value wrapped = b.select(b.apply(ScalarOp::Less, indices, 0), b.add(indices, length), indices);
  if (!size.isStatic()) {
    Value inside = b.apply(ScalarOp::And, {b.apply(ScalarOp::LessEqual, {b.splatLike(wrapped, 0), wrapped}),
                                           b.less(wrapped, length)});
    b.checkRange(b.select(inside, b.splatLike(indices, 0), indices),
                 {.subject = "index",
                  .remedy = size.hasBatch() ? "keep indices into the batch below the number of rows"
                                            : "keep indices into this axis below its length, " + size.str()});
    return wrapped;
  }

  std::string remedy =
      "keep indices from " + std::to_string(-size.scale) + " to " + std::to_string(size.scale - 1);
  const std::vector<SymbolicScalar> *known = node.known(indices);
  if (!known || !llvm::all_of(*known, std::mem_fn(&SymbolicScalar::isStatic))) {
    b.checkRange(indices, {.min = -size.scale, .max = size.scale - 1, .subject = "index", .remedy = remedy});
    return wrapped;
  }
  for (const SymbolicScalar &index : *known)
    if (index.scale.integer < -size.scale || index.scale.integer >= size.scale)
      return b.fail("index " + llvm::Twine(index.scale.integer) + " is out of range", remedy);
  return wrapped;
}

/// Cuts every axis but `except` down to the size that it has in `indices`.
Value cropTo(Builder &b, Value x, Value indices, int64_t except) {
  for (int64_t axis : axesOf(indices->type.rank(), {except}))
    x = b.slice(x, axis, 0, indices->type.dim(axis).size);
  return x;
}

/// The position that a scalar index names along a length, if it is in range in every run.
std::optional<Extent> positionAlongLength(const OnnxNode &node, Value index, Extent size) {
  const std::vector<SymbolicScalar> *known = node.known(index);
  if (!size.lengths || !known || index->type != TensorType{ElementType::I64})
    return std::nullopt;
  Extent given = known->front().extent();
  std::optional<Extent> position = isAlwaysAtMost(given, -1) ? addExtents(given, size) : given;
  std::optional<Extent> last = subtractExtents(size, 1);
  return position && last && isAlwaysAtMost(0, *position) && isAlwaysAtMost(*position, *last) ? position
                                                                                              : std::nullopt;
}

llvm::Expected<Value> lowerGather(OnnxNode &node, Builder &b) {
  Value x = node.input(0), given = node.input(1);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  Extent size = x->type.dim(axis).size;
  if (std::optional<Extent> position = positionAlongLength(node, given, size)) {
    Value part = b.slice(x, axis, *position, 1);
    return b.failed() ? part : node.annotations().squeeze(b, part, {axis});
  }
  Value indices = checkedIndices(node, b, given, size);
  if (const std::vector<SymbolicScalar> *known = node.known(indices);
      known && given->type.rank() == 0 && size.isStatic() && known->front().isStatic()) {
    Value part = b.slice(x, axis, known->front().extent(), 1);
    return b.failed() ? part : node.annotations().squeeze(b, part, {axis});
  }
  std::optional<int64_t> padding = node.training() ? paddingIndexOf(node.source()) : std::nullopt;
  Value rows = take(b, x, indices, axis);
  if (!padding || b.failed())
    return rows;
  // An embedding's padding row gets no gradient.
  Value isPadding = b.equal(indices, b.splat(Scalar::fromInteger(ElementType::I64, *padding)));
  return b.select(b.broadcast(isPadding, rows->type.shape, axisRange(axis, axis + given->type.rank())),
                  b.stopGradient(rows), rows);
}

llvm::Error checkSameRank(const OnnxNode &node) {
  const TensorType &data = node.input(0)->type, &indices = node.input(1)->type;
  if (indices.rank() == data.rank())
    return llvm::Error::success();
  return node.fail("the indices are " + indices.str() + ", but the data is " + data.str(),
                   "give both the same rank");
}

llvm::Expected<Value> lowerGatherElements(OnnxNode &node, Builder &b) {
  Value x = node.input(0), indices = node.input(1);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  ALLOT_TRY(checkSameRank(node));
  Value cropped = cropTo(b, x, indices, axis);
  return b.gather(cropped, checkedIndices(node, b, indices, x->type.dim(axis).size), axis);
}

/// The first input with its indexed axes merged into one, and an index into that for each picked element.
struct FlatLookup {
  Value table = nullptr, indices = nullptr;
};

llvm::Expected<FlatLookup> flattenTuples(OnnxNode &node, Builder &b, int64_t first) {
  Value x = node.input(0), tuples = node.input(1);
  int64_t last = tuples->type.rank() - 1;
  Extent width = last < 0 ? 0 : tuples->type.dim(last).size;
  if (first < 0 || first > last || !width.isStatic() || width.scale < 1 ||
      first + width.scale > x->type.rank())
    return node.fail("cannot index " + x->type.str() + " by " + tuples->type.str(),
                     "make the last dimension of the indices, plus batch_dims, at most the data's rank");
  llvm::ArrayRef<Dim> shape = x->type.shape, indexed = shape.slice(first, width.scale),
                      after = shape.drop_front(first + width.scale);
  Value flat = nullptr;
  for (auto [position, dim] : llvm::enumerate(indexed)) {
    Value index =
        checkedIndices(node, b, selectIndex(b, tuples, last, static_cast<int64_t>(position)), dim.size);
    flat = flat ? b.add(b.mul(flat, b.size(dim.size, ElementType::I64)), index) : index;
  }
  Shape merged(shape.take_front(first)), result(llvm::ArrayRef(tuples->type.shape).drop_back());
  merged.emplace_back(elementCount(indexed));
  merged.append(after.begin(), after.end());
  result.append(after.begin(), after.end());
  FlatLookup lookup{b.reshape(x, merged), b.broadcast(flat, result, axisRange(0, last))};
  ALLOT_TRY(b.takeError());
  return lookup;
}

llvm::Expected<Value> lowerGatherND(OnnxNode &node, Builder &b) {
  int64_t first = node.integer("batch_dims");
  ALLOT_ASSIGN(FlatLookup lookup, flattenTuples(node, b, first));
  return b.gather(lookup.table, lookup.indices, first);
}

llvm::Error checkUpdates(const OnnxNode &node, Value indices) {
  TensorType expected = indices->type.withElement(node.input(0)->type.element);
  if (node.input(2)->type == expected)
    return llvm::Error::success();
  return node.fail("its updates are " + node.input(2)->type.str() + ", but its indices pick " +
                       expected.str(),
                   "give one update for each picked element");
}

llvm::Expected<ScatterReduction> scatterReductionOf(const OnnxNode &node) {
  ALLOT_ASSIGN(int chosen, node.choice("reduction", {"none", "add", "mul", "max", "min"}));
  return static_cast<ScatterReduction>(chosen);
}

llvm::Expected<Value> lowerScatterND(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(ScatterReduction reduction, scatterReductionOf(node));
  ALLOT_ASSIGN(FlatLookup lookup, flattenTuples(node, b, 0));
  ALLOT_TRY(checkUpdates(node, lookup.indices));
  return b.reshape(scatter(b, lookup.table, lookup.indices, node.input(2), 0, reduction),
                   node.input(0)->type.shape);
}

llvm::Expected<Value> lowerScatterElements(OnnxNode &node, Builder &b) {
  Value x = node.input(0), updates = node.input(2);
  ALLOT_ASSIGN(ScatterReduction reduction, scatterReductionOf(node));
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  ALLOT_TRY(checkSameRank(node));
  Value indices = checkedIndices(node, b, node.input(1), x->type.dim(axis).size);
  ALLOT_TRY(b.takeError());
  ALLOT_TRY(checkUpdates(node, indices));
  // The indices may cover only the start of the other axes. Beyond that they name no element.
  indices = b.apply(ScalarOp::Add, indices, 1);
  for (int64_t other : axesOf(x->type.rank(), {axis})) {
    indices = b.pad(indices, other, 0, x->type.dim(other).size);
    updates = b.pad(updates, other, 0, x->type.dim(other).size);
  }
  return scatter(b, x, b.apply(ScalarOp::Sub, indices, 1), updates, axis, reduction);
}

llvm::Expected<Value> lowerTopK(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(-1));
  ALLOT_ASSIGN(std::vector<Extent> counts, node.extents(1));
  if (node.has("k"))
    counts = {node.integer("k")};
  if (counts.size() != 1 || counts[0].scale < 0)
    return node.fail("its K is " + shapeText(Shape(counts.begin(), counts.end())),
                     "give one count, of 0 or more");
  node.annotations().notePositionDependence(b, x, axis);
  auto [values, indices] = b.sort(x, axis, counts[0], /*descending=*/node.flag("largest", true));
  node.setOutput(1, {indices});
  return values;
}

llvm::Expected<Value> lowerOneHot(OnnxNode &node, Builder &b) {
  Value indices = b.cast(node.input(0), ElementType::I64), values = node.input(2);
  ALLOT_ASSIGN(Scalar given, node.scalar(1));
  ALLOT_ASSIGN(int64_t axis, node.axis(node.integer("axis", -1), indices->type.rank() + 1));
  Scalar depth = Scalar::fromReal(ElementType::I64, given.toReal());
  if (values->type.shape != Shape{2})
    return node.fail("its values are " + values->type.str(), "give the value for off, then that for on");
  Shape shape = indices->type.shape;
  shape.insert(shape.begin() + axis, Dim(depth.integer));
  Value isNegative = b.apply(ScalarOp::Less, indices, 0);
  Value spread =
      b.broadcastOver(b.select(isNegative, b.add(indices, b.splat(depth)), indices), shape, {axis});
  return b.apply(ScalarOp::Select, {b.equal(spread, b.iota(shape, axis)), selectIndex(b, values, 0, 1),
                                    selectIndex(b, values, 0, 0)});
}

llvm::Expected<Value> lowerTrilu(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  int rank = x->type.rank();
  if (rank < 2)
    return node.fail("cannot take a triangle of " + x->type.str(), "give it at least two dimensions");
  Value diagonal = b.iota(x->type.shape, rank - 2), column = b.iota(x->type.shape, rank - 1);
  if (node.input(1))
    diagonal = b.add(diagonal, b.reshape(node.input(1), {}));
  return b.mask(node.flag("upper", true) ? b.apply(ScalarOp::LessEqual, {diagonal, column})
                                         : b.apply(ScalarOp::LessEqual, {column, diagonal}),
                x);
}

} // namespace

void addIndexingOperators(OperatorTable &table) {
  constexpr llvm::StringLiteral checked =
      "An index out of range fails the import if it is a constant, and otherwise the run";
  constexpr llvm::StringLiteral scattered = "With no `reduction`, the last of several updates to one element "
                                            "stays. Integer sums are exact up to 2^53. "
                                            "`mul`, `max` and `min` compare each place with each index";
  table["Gather"] = {.lower = lowerGather, .limits = checked};
  table["GatherElements"] = {.lower = lowerGatherElements, .limits = checked};
  table["GatherND"] = {.lower = lowerGatherND, .limits = checked};
  table["Scatter"] = table["ScatterElements"] = {.lower = lowerScatterElements, .limits = scattered};
  table["ScatterND"] = {.lower = lowerScatterND, .limits = scattered};
  table["TopK"] = {lowerTopK, {1}};
  table["OneHot"] = {lowerOneHot, {1, 2}};
  table["Trilu"] = {lowerTrilu};
}

} // namespace allot::frontend
