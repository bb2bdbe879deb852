#include "codegen/lower/NodeRoles.h"

#include "ir/graph/Ops.h"

namespace allot {
namespace {

// In operations for each element.
constexpr double maxRepeatedWork = 6, maxRepeatedWorkWithoutLoads = 40, maxScalarWork = 8,
                 maxInlineWork = 120;

using Users = std::vector<llvm::SmallVector<Value, 2>>;

/// The vector that `add` adds to each column or channel of `call`; null if it does anything else.
Value biasOf(const Node &add, const Node &call, const GraphStrides &strides) {
  if (!add.is(ops::elementwise(ScalarOp::Add)))
    return nullptr;
  const Node &spread = *add.inputs[add.inputs[0] == &call ? 1 : 0];
  int64_t axis = call.is(ops::conv) ? 1 : call.type.rank() - 1;
  if (!spread.is(ops::broadcast) || spread.attributes.ints("axes") != llvm::ArrayRef(axis))
    return nullptr;
  return strides[spread.inputs[0]].strides[0] == 1 ? spread.inputs[0] : nullptr;
}

void findLibraryCall(const Node &node, const Users &users, GraphStrides &strides, NodeRoles &result) {
  LibraryCall call{&node};
  Value last = &node;
  auto soleUser = [&]() -> Value {
    Value user = users[last->id].size() == 1 && !strides.mustStore[last->id] ? users[last->id][0] : nullptr;
    return user && result[user] == NodeRole::Inline && strides[user].strides == strides[last].strides
               ? user
               : nullptr;
  };
  auto absorb = [&](Value user) {
    result.roles[last->id] = NodeRole::Absorbed;
    last = user;
  };
  // A split or empty contraction may have nothing to do, and such a call cannot have an epilogue.
  const Dim &contraction = node.is(ops::conv) ? node.inputType(1).dim(1) : node.inputType(0).dim(-1);
  if ((node.is(ops::conv) || node.is(ops::matmul)) && !contraction.cut &&
      isAlwaysAtMost(1, contraction.size)) {
    if (Value user = soleUser(); user && biasOf(*user, node, strides)) {
      call.bias = biasOf(*user, node, strides);
      strides.mustStore[strides[call.bias].base->id] = true;
      absorb(user);
    }
    if (Value user = soleUser(); user && user->is(ops::relu)) {
      call.relu = true;
      absorb(user);
    }
  }
  result.roles[last->id] = NodeRole::External;
  result.calls[last->id] = call;
}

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
      Demand through = node->op->kind == OpKind::View ? demands[node->id] : Demand{.uses = 1};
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
  // Widening as it is read costs less than reading twice the bytes.
  bool widens = node.is(ops::elementwise(ScalarOp::Cast)) && node.inputType(0).element == ElementType::BF16;
  Expense expense{.work = widens ? 0 : node.op->cost(node).flopsPerPoint};
  for (auto [position, input] : llvm::enumerate(node.inputs)) {
    if (llvm::is_contained(llvm::ArrayRef(node.inputs).take_front(position), input))
      continue;
    expense.work += expenses[input->id].work;
    if (input->type.elementCount() != node.type.elementCount() &&
        (node.is(ops::broadcast) || input->type.rank() == 0))
      continue;
    for (Value load : expenses[input->id].largeLoads)
      if (!llvm::is_contained(expense.largeLoads, load))
        expense.largeLoads.push_back(load);
  }
  return expense;
}

bool isWorthStoring(const Node &node, const Expense &expense, const Demand &demand) {
  if (node.op->kind == OpKind::View || expense.work == 0)
    return false;
  if (demand.isReread)
    return node.type.rank() > 0 || expense.work > maxScalarWork;
  if (demand.uses < 2)
    return expense.work > maxInlineWork;
  return expense.largeLoads.size() > 1 ||
         expense.work > (expense.largeLoads.empty() ? maxRepeatedWorkWithoutLoads : maxRepeatedWork);
}

NodeRole roleByKind(const Node &node) {
  if (node.is(ops::input) || node.is(ops::read) ||
      llvm::is_contained({OpKind::Conversion, OpKind::Call, OpKind::Result}, node.op->kind))
    return NodeRole::External;
  if (node.op->kind == OpKind::Sink)
    return NodeRole::Absorbed;
  if (mergesAxes(node) || node.is(ops::barrier))
    return NodeRole::Alias;
  bool canInline = llvm::is_contained({OpKind::Source, OpKind::Map, OpKind::View}, node.op->kind);
  return canInline && !node.is(ops::copy) ? NodeRole::Inline : NodeRole::Root;
}

} // namespace

NodeRoles assignRoles(const Graph &graph, GraphStrides &strides) {
  NodeRoles result{.calls = std::vector<LibraryCall>(graph.nodes.size())};
  for (const auto &node : graph.nodes)
    result.roles.push_back(roleByKind(*node));
  Users users = graph.users();
  for (const auto &node : graph.nodes)
    if (node->op->kind == OpKind::Library)
      findLibraryCall(*node, users, strides, result);

  std::vector<Demand> demands = findDemands(graph);
  std::vector<Expense> expenses(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    NodeRole &role = result.roles[node->id];
    if (role == NodeRole::Inline) {
      expenses[node->id] = expenseOf(*node, expenses);
      if (strides.mustStore[node->id] || isWorthStoring(*node, expenses[node->id], demands[node->id]))
        role = NodeRole::Root;
    }
    if (role != NodeRole::Inline)
      expenses[node->id] = {.largeLoads = {node.get()}};
  }
  return result;
}

} // namespace allot
