// Follows the batch through the factor rules. Rows stay apart at a node exactly where devices could each take
// some of them with no communication.
#include "ir/graph/RowInteraction.h"

#include "ir/graph/Ops.h"
#include "ir/graph/RowIndex.h"

namespace allot {
namespace {

using Site = std::optional<FactorSite>;

bool isBatchAxis(const Dim &dim) { return dim.size.batchPower > 0; }

/// With the rows as the outermost part of the batch axis.
Site outermostRows(const TensorType &type) {
  const Dim *dim = llvm::find_if(type.shape, isBatchAxis);
  if (dim == type.shape.end())
    return std::nullopt;
  return FactorSite{static_cast<int>(dim - type.shape.begin()), dim->size / Extent::batch()};
}

/// How many steps of `factor` make one row, if it holds the rows of all the operands, and in one place.
std::optional<Extent> rowLengthIn(const Factor &factor, const Node &node, llvm::ArrayRef<RowFlow> known) {
  std::optional<Extent> unit;
  for (auto [input, site] : llvm::zip(node.inputs, factor.operands)) {
    const Site &rows = known[input->id].site;
    if (!rows)
      continue;
    if (!site || site->axis != rows->axis || !site->unit.divides(rows->unit) ||
        unit.value_or(rows->unit / site->unit) != rows->unit / site->unit)
      return std::nullopt;
    unit = rows->unit / site->unit;
  }
  return (unit.value_or(1) * Extent::batch()).divides(factor.size) ? unit.value_or(1)
                                                                   : std::optional<Extent>();
}

/// A siamese network joins whole batches along the batch axis, and takes them apart again.
Site movedInWholeBatches(const Node &node, llvm::ArrayRef<RowFlow> known) {
  bool isSpacing = (node.is(ops::slice) || node.is(ops::pad)) && node.attributes.integer("step") == 1;
  if (!isSpacing && !node.is(ops::concat))
    return std::nullopt;
  int64_t axis = node.attributes.integer("axis");
  const Value *first =
      llvm::find_if(node.inputs, [&](Value input) { return known[input->id].site.has_value(); });
  FactorSite rows = known[(*first)->id].site.value_or(FactorSite());
  auto isWhole = [&](Extent length) { return length == 0 || (rows.unit * Extent::batch()).divides(length); };
  auto agrees = [&](Value input) {
    FactorSite own = known[input->id].site.value_or(rows);
    return own.axis == axis && own.unit == rows.unit && isWhole(input->type.dim(axis).size);
  };
  if (llvm::all_of(node.inputs, agrees) && isWhole(node.attributes.extent("start")) &&
      isWhole(node.type.dim(axis).size))
    return rows;
  return std::nullopt;
}

bool looksUpOwnRows(const Node &node, llvm::ArrayRef<RowFlow> known) {
  if (!node.is(ops::gather))
    return false;
  const RowFlow &table = known[node.inputs[0]->id];
  return table.site && table.site->axis == node.attributes.integer("axis") &&
         table.isJoinable(node.inputType(0)) && known[node.inputs[1]->id].site &&
         indexesOwnRow(node.inputs[1], table.site->unit);
}

/// For a node that has no rows, and an operand that has.
bool reducesRows(const Node &node, llvm::ArrayRef<RowFlow> known) {
  if (node.is(ops::reduce))
    return llvm::is_contained({"sum", "max", "min"}, node.attributes.text("kind"));
  // A lookup in a split table is a partial sum too, but it picks a row by its position.
  if (node.op->kind == OpKind::Map || node.is(ops::lastWrite))
    return false;
  return llvm::any_of(node.op->factors(node), [&](const Factor &factor) {
    return !factor.result && rowLengthIn(factor, node, known);
  });
}

/// `preferred` is where the rows of random values would best lie.
RowFlow flowOf(const Node &node, llvm::ArrayRef<RowFlow> known, Site preferred) {
  if (node.type.elementCount().batchPower > 1)
    return {RowFlow::Mixes};
  if (node.is(ops::input))
    return {.site = outermostRows(node.type)};
  if (node.is(ops::random))
    return {.site = preferred};
  if (node.is(ops::size) && node.attributes.extent("of").batchPower > 0)
    return {RowFlow::Counts};
  if (node.is(ops::iota)) {
    Extent length = node.type.dim(node.attributes.integer("axis")).size;
    if (length.hasBatch())
      return {RowFlow::Numbers, length == Extent::batch() ? outermostRows(node.type) : Site()};
  }
  if (node.is(ops::convert) || node.is(ops::barrier))
    return {.site = known[node.inputs[0]->id].site};
  // What is reduced or sliced along the batch tells its size, even if all its rows are equal.
  if (!hasRows(node.type) && llvm::any_of(node.inputs, [](Value input) { return hasRows(input->type); }))
    return {reducesRows(node, known) ? RowFlow::Reduces : RowFlow::Mixes};
  if (llvm::none_of(node.inputs, [&](Value input) { return known[input->id].site.has_value(); }))
    return {};
  for (const Factor &factor : node.op->factors(node))
    if (std::optional<Extent> unit = rowLengthIn(factor, node, known);
        unit && factor.result && factor.exchanges == 0)
      return {.site = FactorSite{factor.result->axis, *unit * factor.result->unit}};
  if (looksUpOwnRows(node, known))
    return {RowFlow::LooksUp, known[node.inputs[1]->id].site};
  Site moved = movedInWholeBatches(node, known);
  return {moved ? RowFlow::Apart : RowFlow::Mixes, moved};
}

std::vector<RowFlow> flowsOf(const Graph &graph, llvm::function_ref<Site(const Node &)> preferredSite) {
  std::vector<RowFlow> known;
  known.reserve(graph.nodes.size());
  for (const auto &node : graph.nodes)
    known.push_back(flowOf(*node, known, node->is(ops::random) ? preferredSite(*node) : Site()));
  return known;
}

} // namespace

bool hasRows(const TensorType &type) { return llvm::any_of(type.shape, isBatchAxis); }

std::vector<RowFlow> followRows(const Graph &graph) {
  std::vector<RowFlow> flows = flowsOf(graph, [](const Node &) { return Site(); });
  if (llvm::none_of(graph.nodes, [](const auto &node) { return node->is(ops::random); }))
    return flows;
  // An axis of 7B random values may be 7 for each row or 7 whole batches. The data that they meet says which.
  for (const auto &node : llvm::reverse(graph.nodes)) {
    const Site &own = flows[node->id].site;
    if (!own)
      continue;
    for (auto [position, input] : llvm::enumerate(node->inputs)) {
      Site &site = flows[input->id].site;
      if (site || !hasRows(input->type))
        continue;
      if (node->is(ops::convert))
        site = own;
      for (const Factor &factor : node->op->factors(*node))
        if (const Site &part = factor.operands[position];
            part && factor.result && factor.result->axis == own->axis && factor.size.batchPower > 0 &&
            factor.result->unit.divides(own->unit))
          site = FactorSite{part->axis, own->unit / factor.result->unit * part->unit};
    }
  }
  return flowsOf(graph, [&](const Node &node) {
    return flows[node.id].site ? flows[node.id].site : outermostRows(node.type);
  });
}

Value findRowInteraction(const Graph &graph, llvm::ArrayRef<Value> results) {
  std::vector<RowFlow> flows = followRows(graph);
  // The first node on the way to each value at which rows interact.
  std::vector<Value> first(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    if (flows[node->id].kind != RowFlow::Apart)
      first[node->id] = node.get();
    for (Value input : llvm::reverse(node->inputs))
      first[node->id] = first[input->id] ? first[input->id] : first[node->id];
  }
  for (Value result : results) {
    if (first[result->id])
      return first[result->id];
    if (!flows[result->id].isJoinable(result->type))
      return result;
  }
  return nullptr;
}

Value findRowInteraction(const Graph &graph) {
  std::vector<Value> results;
  for (const GraphOutput &output : graph.outputs)
    if (hasRows(output.value->type))
      results.push_back(output.value);
  return findRowInteraction(graph, results);
}

} // namespace allot
