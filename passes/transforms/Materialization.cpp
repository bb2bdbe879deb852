#include "passes/transforms/Materialization.h"

#include "ir/graph/Ops.h"
#include "ir/graph/ReshapeGroups.h"

namespace allot {
namespace {

// In operations for each element.
constexpr double maxRepeatedWork = 40, maxScalarWork = 8, maxInlineWork = 120;

bool isCast(const Node &node) { return node.is(ops::elementwise(ScalarOp::Cast)); }
/// Widening as a value is read costs less than reading twice the bytes.
bool widens(const Node &node) { return isCast(node) && isHalf(node.inputType(0).element); }

/// How a value is used, seen through views.
struct Demand {
  int uses = 0;
  /// Whether one use reads each element many times.
  bool isReread = false;
};

std::vector<Demand> findDemands(const Graph &graph) {
  std::vector<Demand> demands(graph.nodes.size());
  for (const auto &node : llvm::reverse(graph.nodes))
    for (auto [position, input] : llvm::enumerate(node->inputs)) {
      Demand through =
          node->op->kind == OpKind::View || widens(*node) ? demands[node->id] : Demand{.uses = 1};
      demands[input->id].uses += through.uses;
      demands[input->id].isReread |=
          through.isReread || node->op->kind == OpKind::Window || (node->is(ops::gather) && position == 0) ||
          (node->is(ops::broadcast) && node->type.elementCount() != input->type.elementCount());
    }
  return demands;
}

/// What it takes to compute one element of an inline value.
struct Expense {
  double work = 0;
  /// The stored tensors of about its own size that it loads.
  llvm::SmallVector<Value, 2> largeLoads;
};

Expense expenseOf(const Node &node, const std::vector<Expense> &expenses) {
  Expense expense{.work = widens(node) ? 0 : node.op->cost(node).flopsPerPoint};
  for (auto [position, input] : llvm::enumerate(node.inputs)) {
    if (llvm::is_contained(llvm::ArrayRef(node.inputs).take_front(position), input))
      continue;
    expense.work += expenses[input->id].work;
    bool isSmall = input->type.elementCount() != node.type.elementCount() &&
                   (node.is(ops::broadcast) || input->type.rank() == 0);
    // A masked gradient's readers need the mask's source as well, or at worst load it in place of a store.
    bool isMask = node.is(ops::elementwise(ScalarOp::Select)) && position == 0 &&
                  expenses[input->id].largeLoads.size() == 1;
    if (isSmall || isMask)
      continue;
    for (Value load : expenses[input->id].largeLoads)
      if (!llvm::is_contained(expense.largeLoads, load))
        expense.largeLoads.push_back(load);
  }
  return expense;
}

bool isWorthStoring(const Node &node, const Expense &expense, const Demand &demand) {
  if (node.op->kind == OpKind::View || widens(node) || expense.work == 0)
    return false;
  // Mixed precision rounds a value in order that it be stored so.
  if (isCast(node) && node.type.element == ElementType::BF16 &&
      (demand.uses > 1 || node.inputs[0]->op->kind == OpKind::Window))
    return true;
  if (demand.isReread)
    return node.type.rank() > 0 || expense.work > maxScalarWork;
  if (demand.uses < 2)
    return expense.work > maxInlineWork;
  return expense.largeLoads.size() > 1 || expense.work > maxRepeatedWork;
}

} // namespace

bool mergesAxes(const Node &node) {
  return node.is(ops::reshape) &&
         llvm::any_of(reshapeGroups(node.inputType(0).shape, node.type.shape),
                      [](const ReshapeGroup &group) { return group.from.size() > 1; });
}

bool canInline(const Node &node) {
  return llvm::is_contained({OpKind::Source, OpKind::Map, OpKind::View}, node.op->kind) &&
         !node.is(ops::input) && !node.is(ops::copy) && !node.is(ops::barrier) && !mergesAxes(node);
}

void addWorthStoring(const Graph &graph, std::vector<bool> &isStored) {
  std::vector<Demand> demands = findDemands(graph);
  std::vector<Expense> expenses(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    if (!isStored[node->id]) {
      expenses[node->id] = expenseOf(*node, expenses);
      isStored[node->id] = isWorthStoring(*node, expenses[node->id], demands[node->id]);
    }
    if (isStored[node->id])
      expenses[node->id] = {.largeLoads = {node.get()}};
  }
}

} // namespace allot
