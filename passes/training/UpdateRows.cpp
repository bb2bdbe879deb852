// Plain SGD leaves the rows of a table that no lookup used as they are. So w - rate · scatter_add(terms)
// becomes w + scatter_add(-rate · terms), which lowering adds straight into the table.
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"

namespace allot {
namespace {

/// The gradient of one lookup of whole rows: `terms` is [positions..., width], and `rows` [positions...].
struct Lookup {
  Value terms, rows;
};

/// False unless `gradient` is a sum of such gradients. Where devices add up their terms of it, each lookup
/// must be of split positions, so that the devices can send each other those instead.
bool collectLookups(Value gradient, bool isPartial, llvm::SmallVectorImpl<Lookup> &lookups) {
  if (gradient->is(ops::elementwise(ScalarOp::Add)))
    return llvm::all_of(gradient->inputs,
                        [&](Value term) { return collectLookups(term, isPartial, lookups); });
  if (gradient->is(ops::convert))
    return !isPartial && sourceLayout(*gradient) == Layout::partial(gradient->inputs[0]->group) &&
           !gradient->attributes.has("to") &&
           collectLookups(gradient->inputs[0], sourceLayout(*gradient).isPartial(), lookups);
  if (!gradient->is(ops::scatterAdd) || gradient->type.rank() != 2 ||
      gradient->attributes.integer("axis") != 0)
    return false;
  Value indices = gradient->inputs[1];
  if (!indices->is(ops::broadcast) ||
      indices->attributes.ints("axes") != llvm::ArrayRef(axesOf(indices->type.rank() - 1)))
    return false;
  lookups.push_back({gradient->inputs[0], indices->inputs[0]});
  return isPartial == (indices->inputType(0).splitAxis() >= 0);
}

/// `value` on the table's devices, with all its positions on each as one axis.
Value atTable(Builder &b, Value value, const Node &table, llvm::ArrayRef<Dim> trailing) {
  int positionRank = value->type.rank() - static_cast<int>(trailing.size());
  Shape whole = value->type.whole().shape;
  Shape flat = {elementCount(llvm::ArrayRef(whole).take_front(positionRank))};
  whole.truncate(positionRank);
  whole.append(trailing.begin(), trailing.end());
  flat.append(trailing.begin(), trailing.end());
  Value moved = convert(b, value, Layout::of(value->type, value->group),
                        Layout::of({value->type.element, whole}, table.group));
  b.setGroup(table.group);
  return b.reshape(moved, flat);
}

/// Null unless `next` is such an update of `name`, and the lookups are small beside the table.
Value sparseUpdate(Builder &b, llvm::StringRef name, Value next, int64_t batch) {
  if (!next->is(ops::elementwise(ScalarOp::Sub)) || next->group.isGrid())
    return nullptr;
  Value table = next->inputs[0], change = next->inputs[1];
  llvm::SmallVector<Lookup> lookups;
  if (!table->is(ops::read) || table->symbol() != name || !change->is(ops::elementwise(ScalarOp::Mul)) ||
      !change->inputs[1]->is(ops::broadcast) || change->inputs[1]->inputType(0).rank() != 0 ||
      !collectLookups(change->inputs[0], /*isPartial=*/false, lookups))
    return nullptr;
  std::optional<Extent> count = 0;
  for (const Lookup &lookup : lookups)
    count = count && !lookup.terms->group.isGrid() ? addExtents(*count, lookup.rows->type.elementCount())
                                                   : std::nullopt;
  if (!count || 2 * count->at(batch) > table->type.dim(0).size.at(batch))
    return nullptr;

  llvm::SmallVector<Value> terms, rows;
  for (const Lookup &lookup : lookups) {
    terms.push_back(atTable(b, lookup.terms, *table, table->type.dim(1)));
    rows.push_back(atTable(b, lookup.rows, *table, {}));
  }
  Value step = b.apply(ScalarOp::Neg, change->inputs[1]->inputs[0]), scaled = b.mul(b.concat(terms, 0), step);
  // The terms may be computed from the table, so they are stored before it changes.
  Value stored = b.create(ops::copy, scaled, Attributes().setInts("order", {0, 1}));
  Value indices = b.broadcast(b.concat(rows, 0), stored->type.shape, {0});
  return b.add(table,
               b.create(ops::scatterAdd, {stored, indices}, Attributes().setInteger("axis", 0), table->type));
}

} // namespace

llvm::Error updateRows(Module &module, const CompileOptions &options) {
  for (Graph &graph : module.graphs) {
    if (llvm::none_of(graph.nodes, [](const auto &node) { return node->is(ops::scatterAdd); }))
      continue;
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
      Value next = node.is(ops::assign) ? sparseUpdate(b, node.symbol(), inputs[0], options.batch) : nullptr;
      return next ? copyNode(b, node, next) : nullptr;
    }));
    removeDeadNodes(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
