#include "frontend/onnx/ConstantFolder.h"

#include "ir/graph/Ops.h"

namespace allot::frontend {
namespace {

/// Once this many elements are held, only tensors as short as a shape are folded.
constexpr int64_t maxHeldElements = 1 << 23;

int64_t lengthOf(Value value, int64_t axis) { return value->type.dim(axis).size.scale; }

Ints indexAt(Value value, int64_t position) {
  Ints index(value->type.rank());
  for (int axis = value->type.rank() - 1; axis >= 0; --axis) {
    index[axis] = position % lengthOf(value, axis);
    position /= lengthOf(value, axis);
  }
  return index;
}

std::optional<ScalarOp> scalarOpOf(const Node &node) {
  for (int op = 0; op < scalarOpCount; ++op)
    if (node.is(ops::elementwise(static_cast<ScalarOp>(op))))
      return static_cast<ScalarOp>(op);
  return std::nullopt;
}

} // namespace

const std::vector<SymbolicScalar> *ConstantFolder::elementsOf(Value value) {
  auto id = static_cast<size_t>(value->id);
  if (id >= graph.nodes.size() || graph.nodes[id].get() != value)
    return nullptr; // A failed builder's stand-in.
  results.resize(graph.nodes.size());
  isDone.resize(graph.nodes.size());
  for (llvm::SmallVector<Value> pending = {value}; !pending.empty();) {
    Value node = pending.back();
    size_t waiting = pending.size();
    if (!isDone[node->id] && isSmall(*node))
      llvm::copy_if(node->inputs, std::back_inserter(pending),
                    [&](Value input) { return !isDone[input->id]; });
    if (pending.size() > waiting)
      continue;
    pending.pop_back();
    if (!isDone[node->id] && (results[node->id] = fold(*node)))
      heldElements += node->type.elementCount().scale;
    isDone[node->id] = true;
  }
  const Elements &elements = results[id];
  return elements ? &*elements : nullptr;
}

Value ConstantFolder::simplify(Builder &b, Value value) {
  const std::vector<SymbolicScalar> *elements = elementsOf(value);
  if (!elements || ops::splatValue(value) || !llvm::all_of(*elements, std::mem_fn(&SymbolicScalar::isStatic)))
    return value;
  size_t width = sizeInBytes(value->type.element);
  std::vector<uint8_t> bytes(elements->size() * width);
  for (auto [position, number] : llvm::enumerate(*elements))
    number.scale.store(&bytes[position * width]);
  llvm::ArrayRef<uint8_t> all = bytes;
  if (!all.empty() && all.drop_front(width) == all.drop_back(width))
    return b.splat(elements->front().scale, value->type.shape);
  return value->is(ops::constant) ? value : b.constant(value->type, Blob::copyOf(bytes));
}

bool ConstantFolder::isSmall(const Node &node) const {
  Extent count = node.type.elementCount();
  return count.isStatic() && count.scale <= (heldElements < maxHeldElements ? maxElements : maxRank);
}

ConstantFolder::Elements ConstantFolder::fold(const Node &node) const {
  Extent count = node.type.elementCount();
  if (!isSmall(node) || !node.attributes.extent("start").isStatic())
    return std::nullopt;
  // Floor division asks whether a remainder is 0, which a length leaves open, only where signs differ.
  auto isFalse = [](const SymbolicScalar &number) { return number.scale.integer == 0; };
  if (node.is(ops::elementwise(ScalarOp::And)))
    for (Value input : node.inputs)
      if (results[input->id] && llvm::all_of(known(input), isFalse))
        return results[input->id];
  if (llvm::any_of(node.inputs, [&](Value input) { return !results[input->id]; }))
    return std::nullopt;
  std::vector<SymbolicScalar> elements;
  for (int64_t position = 0; position < count.scale; ++position) {
    std::optional<SymbolicScalar> number = element(node, position, indexAt(&node, position));
    if (!number)
      return std::nullopt;
    elements.push_back(*number);
  }
  return elements;
}

llvm::ArrayRef<SymbolicScalar> ConstantFolder::known(Value value) const {
  const Elements &elements = results[value->id];
  return elements ? llvm::ArrayRef(*elements) : llvm::ArrayRef<SymbolicScalar>();
}

/// Zero outside the tensor.
SymbolicScalar ConstantFolder::at(Value value, llvm::ArrayRef<int64_t> index) const {
  int64_t position = 0;
  for (int axis = 0; axis < value->type.rank(); ++axis) {
    if (index[axis] < 0 || index[axis] >= lengthOf(value, axis))
      return SymbolicScalar::of(0, value->type.element);
    position = position * lengthOf(value, axis) + index[axis];
  }
  return known(value)[position];
}

std::optional<SymbolicScalar> ConstantFolder::element(const Node &node, int64_t position, Ints index) const {
  const Attributes &attributes = node.attributes;
  ElementType type = node.type.element;
  int64_t axis = attributes.integer("axis");
  if (node.is(ops::constant)) {
    const Literal &literal = attributes.literal("value");
    return SymbolicScalar{literal.at(literal.count() == 1 ? 0 : position)};
  }
  if (node.is(ops::size))
    return SymbolicScalar::of(attributes.extent("of"), type);
  if (node.is(ops::iota))
    return SymbolicScalar::of(index[axis], type);
  if (node.is(ops::reshape))
    return known(node.inputs[0])[position];
  if (node.is(ops::relu))
    return evaluate(ScalarOp::Max, {known(node.inputs[0])[position], SymbolicScalar::of(0, type)}, type);
  if (node.is(ops::reduce))
    return reduced(node, index);
  if (std::optional<ScalarOp> op = scalarOpOf(node)) {
    llvm::SmallVector<SymbolicScalar, 3> operands;
    for (Value input : node.inputs)
      operands.push_back(known(input)[position]);
    return evaluate(*op, operands, type);
  }

  // The rest move elements: each turns the result's index into an operand's.
  const Value *source = node.inputs.begin();
  Ints from = index;
  if (node.is(ops::broadcast)) {
    from.clear();
    for (int64_t kept : attributes.ints("axes"))
      from.push_back(index[kept]);
  } else if (node.is(ops::transpose)) {
    for (auto [own, theirs] : llvm::enumerate(attributes.ints("perm")))
      from[theirs] = index[own];
  } else if (node.is(ops::slice)) {
    from[axis] = attributes.integer("start") + index[axis] * attributes.integer("step");
  } else if (node.is(ops::pad)) {
    int64_t offset = index[axis] - attributes.integer("start"), step = attributes.integer("step");
    from[axis] = offset % step == 0 ? offset / step : -1;
  } else if (node.is(ops::concat)) {
    for (; from[axis] >= lengthOf(*source, axis); ++source)
      from[axis] -= lengthOf(*source, axis);
  } else if (node.is(ops::gather) && known(node.inputs[1])[position].isStatic()) {
    int64_t *first = from.begin() + axis;
    from.insert(from.erase(first, first + node.type.rank() - (*source)->type.rank() + 1),
                known(node.inputs[1])[position].scale.integer);
  } else {
    return std::nullopt;
  }
  return at(*source, from);
}

std::optional<SymbolicScalar> ConstantFolder::reduced(const Node &node, llvm::ArrayRef<int64_t> index) const {
  std::optional<ReduceKind> kind = parseReduceKind(node.attributes.text("kind"));
  // Each element of the result goes through the whole operand.
  if (!kind || isArgReduction(*kind) ||
      (node.type.elementCount() * node.inputType(0).elementCount()).scale > maxHeldElements)
    return std::nullopt;
  constexpr std::array combiners = {ScalarOp::Add, ScalarOp::Mul, ScalarOp::Max, ScalarOp::Min};
  Value input = node.inputs[0];
  Ints kept = axesOf(input->type.rank(), node.attributes.ints("axes"));
  std::optional<SymbolicScalar> total = SymbolicScalar{Scalar::identity(*kind, node.type.element)};
  for (auto [position, number] : llvm::enumerate(known(input))) {
    Ints from = indexAt(input, static_cast<int64_t>(position));
    if (total && llvm::equal(kept, index, [&](int64_t axis, int64_t place) { return from[axis] == place; }))
      total = evaluate(combiners[static_cast<size_t>(*kind)], {*total, number}, node.type.element);
  }
  return total;
}

} // namespace allot::frontend
