// Follows the batch through the factor rules. Rows stay apart at a node exactly where devices could each take
// some of them with no communication.
#include "ir/graph/RowInteraction.h"

#include "ir/graph/Ops.h"

namespace allot {
namespace {

struct Rows {
  /// Where the batch's rows lie in the value. Empty if it depends on no row, as a weight or a splat does.
  std::optional<FactorSite> site;
  /// The first node on the way to the value at which rows interact.
  Value interaction = nullptr;
};

bool isBatchAxis(const Dim &dim) { return dim.size.hasBatch(); }

Rows rowsOfInput(const Node &input) {
  const Shape &shape = input.type.shape;
  const Dim *dim = llvm::find_if(shape, isBatchAxis);
  if (dim == shape.end())
    return {};
  if (input.type.elementCount().batchPower > 1)
    return {.interaction = &input};
  return {FactorSite{static_cast<int>(dim - shape.begin()), dim->size / Extent::batch()}};
}

bool countsRows(const Node &node) {
  return (node.is(ops::size) && node.attributes.extent("of").hasBatch()) ||
         (node.is(ops::iota) && isBatchAxis(node.type.dim(node.attributes.integer("axis"))));
}

/// Where `factor` takes the rows of the operands, if it holds them all, and in one place.
std::optional<FactorSite> carriedBy(const Factor &factor, const Node &node, llvm::ArrayRef<Rows> known) {
  std::optional<Extent> unit;
  for (auto [input, site] : llvm::zip(node.inputs, factor.operands)) {
    const std::optional<FactorSite> &rows = known[input->id].site;
    if (!rows)
      continue;
    if (!site || site->axis != rows->axis || !site->unit.divides(rows->unit) ||
        unit.value_or(rows->unit / site->unit) != rows->unit / site->unit)
      return std::nullopt;
    unit = rows->unit / site->unit;
  }
  if (!unit || !factor.result || factor.exchanges > 0 || !(*unit * Extent::batch()).divides(factor.size))
    return std::nullopt;
  return FactorSite{factor.result->axis, *unit * factor.result->unit};
}

Rows rowsOf(const Node &node, llvm::ArrayRef<Rows> known) {
  if (node.is(ops::input))
    return rowsOfInput(node);
  for (Value input : node.inputs)
    if (known[input->id].interaction)
      return known[input->id];
  // What is reduced or sliced along the batch tells its size, even if all its rows are equal.
  auto losesBatch = [&](Value input) {
    return input->type.elementCount().batchPower > node.type.elementCount().batchPower;
  };
  if (countsRows(node) || llvm::any_of(node.inputs, losesBatch) || node.type.elementCount().batchPower > 1)
    return {.interaction = &node};
  if (llvm::none_of(node.inputs, [&](Value input) { return known[input->id].site.has_value(); }))
    return {};
  for (const Factor &factor : node.op->factors(node))
    if (std::optional<FactorSite> site = carriedBy(factor, node, known))
      return {site};
  return {.interaction = &node};
}

} // namespace

Value findRowInteraction(const Graph &graph, llvm::ArrayRef<Value> results) {
  std::vector<Rows> known;
  for (const auto &node : graph.nodes)
    known.push_back(rowsOf(*node, known));
  for (Value result : results) {
    const Rows &rows = known[result->id];
    if (rows.interaction)
      return rows.interaction;
    // The pieces of an axis can be joined end to end only if the rows are its outermost part.
    if (rows.site && rows.site->unit * Extent::batch() != result->type.dim(rows.site->axis).size)
      return result;
  }
  return nullptr;
}

Value findRowInteraction(const Graph &graph) {
  std::vector<Value> results;
  for (const GraphOutput &output : graph.outputs)
    if (output.value->type.elementCount().hasBatch())
      results.push_back(output.value);
  return findRowInteraction(graph, results);
}

} // namespace allot
