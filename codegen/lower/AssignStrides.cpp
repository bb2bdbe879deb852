#include "codegen/lower/AssignStrides.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/ops/Convolution.h"
#include "passes/transforms/Materialization.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/IntEqClasses.h>

namespace allot {
namespace {

/// Whether an operand's axes are the result's, so that the two are best laid out alike.
bool keepsAxes(const Node &node, Value input) {
  if (input->type.rank() != node.type.rank() || input->op->kind == OpKind::Source ||
      input->is(ops::broadcast))
    return false;
  if (node.is(ops::barrier) && input != node.inputs[0])
    return false;
  return !llvm::is_contained({OpKind::Library, OpKind::Call, OpKind::Result}, node.op->kind) &&
         !node.is(ops::transpose) && !node.is(ops::reshape);
}

std::vector<bool> findChannelsLast(const Graph &graph) {
  llvm::IntEqClasses alike(graph.nodes.size());
  llvm::StringMap<int> accesses;
  for (const auto &node : graph.nodes) {
    for (Value input : node->inputs)
      if (keepsAxes(*node, input) || ops::convResult(*node))
        alike.join(node->id, input->id);
    if (node->op->kind == OpKind::Access)
      alike.join(node->id, accesses.try_emplace(node->symbol(), node->id).first->second);
  }
  alike.compress();
  std::vector<bool> hasConvolution(alike.getNumClasses()), result;
  for (const auto &node : graph.nodes)
    if (ops::convResult(*node))
      hasConvolution[alike[node->id]] = true;
  for (const auto &node : graph.nodes)
    result.push_back(hasConvolution[alike[node->id]]);
  return result;
}

class StrideAssigner {
public:
  StrideAssigner(const Graph &graph, llvm::StringMap<AxisOrder> &variableOrders, SizeTable &sizes)
      : isChannelsLast(findChannelsLast(graph)), variableOrders(variableOrders), sizes(sizes) {}

  Value assign(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    llvm::SmallVector<Value, 4> operands(inputs);
    int rank = node.type.rank();
    AxisOrder order = isChannelsLast[node.id] && !node.is(ops::input) ? channelsLast(rank) : rowMajor(rank);
    if (node.op->kind == OpKind::Call || node.op->kind == OpKind::Result)
      order = rowMajor(rank);
    if (node.op->multiplies) {
      for (Value &operand : operands) {
        bool hasRows = operand->type.dim(-1).isOne() || result[operand].strides.back() == 1;
        operand = store(hasRows ? operand : copy(b, operand, rowMajor(operand->type.rank())));
      }
    } else if (ops::convResult(node) || node.op->kind == OpKind::Call) {
      for (Value &operand : operands) {
        AxisOrder wanted = node.op->kind == OpKind::Call ? rowMajor(operand->type.rank()) : order;
        operand =
            store(isDenseIn(operand, result[operand], wanted, sizes) ? operand : copy(b, operand, wanted));
      }
    } else if (node.is(ops::matmul)) {
      order = rowMajor(rank);
      for (Value &operand : operands)
        operand = store(suitsMatmul(operand) ? operand : copy(b, operand, order));
    } else if (node.op->kind == OpKind::Conversion || node.op->kind == OpKind::Sink) {
      operands[0] = storeWhole(b, operands[0], order);
      order = denseOrderOf(operands[0], result[operands[0]], sizes).value_or(order);
    } else if (node.op->kind == OpKind::Access) {
      order = variableOrders.try_emplace(node.symbol(), order).first->second;
    } else if (node.is(ops::copy)) {
      order = AxisOrder(node.attributes.ints("order"));
    } else if (node.is(ops::barrier)) {
      llvm::for_each(operands, [&](Value operand) { store(operand); });
    } else if (mergesAxes(node)) {
      if (!viewStrides(node, result[operands[0]], sizes))
        operands[0] = copy(b, operands[0], rowMajor(node.inputType(0).rank()));
      store(operands[0]);
    }
    Value assigned = copyNode(b, node, operands);
    std::optional<Strided> view;
    if (node.op->kind == OpKind::View)
      view = viewStrides(*assigned, result[operands[0]], sizes);
    else if (node.is(ops::barrier))
      view = result[operands[0]];
    return record(assigned, view ? std::move(*view) : denseStrides(assigned, order, sizes));
  }

  /// An output that views a variable is copied, because the variable may be assigned before the host reads
  /// it.
  Value assignOutput(Builder &b, Value value) {
    b.deriveFrom(*value);
    AxisOrder order = rowMajor(value->type.rank());
    return storeWhole(b, result[value].base->is(ops::read) ? copy(b, value, order) : value, order);
  }

  GraphStrides take() { return std::move(result); }

private:
  Value record(Value value, Strided strided) {
    assert(value->id == std::ssize(result.strided) && "every node is recorded as it is made");
    result.strided.push_back(std::move(strided));
    result.mustStore.push_back(false);
    return value;
  }

  Value store(Value value) {
    result.mustStore[result[value].base->id] = true;
    return value;
  }

  Value storeWhole(Builder &b, Value value, const AxisOrder &fallback) {
    return store(denseOrderOf(value, result[value], sizes) ? value : copy(b, value, fallback));
  }

  /// Each copy is made once: a convolution's input also serves its filter's gradient.
  Value copy(Builder &b, Value value, const AxisOrder &order) {
    for (Value earlier : copies[value])
      if (earlier->attributes.ints("order") == llvm::ArrayRef(order))
        return earlier;
    DeviceGroup group = b.group();
    b.setGroup(value->group);
    Value made = b.create(ops::copy, value, Attributes().setInts("order", order));
    b.setGroup(std::move(group));
    copies[value].push_back(made);
    return record(made, denseStrides(made, order, sizes));
  }

  /// See `plan::Matmul`. Strides that come from views of a dense tensor never overlap, unless they are 0.
  bool suitsMatmul(Value value) {
    const Strided &strided = result[value];
    int rank = value->type.rank();
    auto isContiguous = [&](int axis) { return value->type.dim(axis).isOne() || strided.strides[axis] == 1; };
    auto advances = [&](int axis) { return value->type.dim(axis).isOne() || strided.strides[axis] != 0; };
    return (isContiguous(rank - 1) || isContiguous(rank - 2)) && advances(rank - 1) && advances(rank - 2) &&
           batchStrideOf(value, strided, sizes);
  }

  std::vector<bool> isChannelsLast;
  llvm::StringMap<AxisOrder> &variableOrders;
  SizeTable &sizes;
  llvm::DenseMap<Value, llvm::SmallVector<Value, 1>> copies;
  GraphStrides result;
};

} // namespace

llvm::Expected<GraphStrides> assignStrides(Graph &graph, llvm::StringMap<AxisOrder> &variableOrders,
                                           SizeTable &sizes) {
  StrideAssigner assigner(graph, variableOrders, sizes);
  ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    return assigner.assign(b, node, inputs);
  }));
  Builder b(graph);
  for (GraphOutput &output : graph.outputs)
    output.value = assigner.assignOutput(b, output.value);
  ALLOT_TRY(b.takeError());
  return assigner.take();
}

} // namespace allot
