#include "ir/graph/Verifier.h"

#include "ir/graph/Ops.h"

#include <llvm/ADT/StringSet.h>

namespace allot {

llvm::Error checkType(const Origin &origin, const TensorType &type) {
  // Empty axes are left out of the product, so that they cannot hide an overflow among the others.
  Extent count;
  int acrossCuts = 0, withinCuts = 0;
  for (const Dim &dim : type.shape) {
    acrossCuts += dim.cut && dim.cut->over != GridAxis::Within;
    withinCuts += dim.cut && dim.cut->over != GridAxis::Across;
    if (dim.size.scale < 0 || dim.size.batchPower < 0 || acrossCuts > 1 || withinCuts > 1 ||
        (dim.cut && (dim.size == 0 || !(dim.cut->parts * dim.cut->unit).divides(dim.size))))
      return nodeError(origin, "a tensor has a negative size, or is not split along one whole axis",
                       "check the sizes that reach this node");
    if (dim.cut && dim.cut->parts.lengths)
      return nodeError(origin, type.str() + " is split along a length", "split the batch or a fixed axis");
    if (dim.size.lengths && !dim.size.lengths->staysWithinBounds)
      return nodeError(origin,
                       "an axis of " + dim.size.str() + " may be negative, or shrink as a length grows",
                       "narrow the length's range, or give it one size");
    count = count * (dim.size == 0 ? 1 : dim.size);
  }
  if (type.rank() > maxRank || count.at(1) > maxElementScale || count.batchPower > maxBatchPower)
    return nodeError(origin, "the tensor " + type.str() + " is too large",
                     "keep tensors within " + llvm::Twine(maxRank) + " axes and 2^40 elements");
  return llvm::Error::success();
}

static bool hasKind(const Attribute &value, AttributeKind kind) {
  const auto *extent = std::get_if<Extent>(&value);
  return kind == AttributeKind::Integer ? extent && extent->isStatic()
                                        : value.index() == static_cast<size_t>(kind);
}

llvm::Error checkAttributes(const Origin &origin, llvm::StringRef owner, llvm::ArrayRef<AttributeSpec> specs,
                            const Attributes &attributes) {
  auto problem = [&](llvm::StringRef name, llvm::StringRef fault) {
    std::string known;
    for (const AttributeSpec &spec : specs)
      known += (known.empty() ? "" : ", ") + spec.name.str();
    return nodeError(origin, "the attribute '" + name + "' of " + owner + " " + fault,
                     known.empty() ? "remove it" : "its attributes are " + known);
  };
  for (const AttributeSpec &spec : specs) {
    const Attribute *value = attributes.find(spec.name);
    if (value ? !hasKind(*value, spec.kind) : spec.required)
      return problem(spec.name, value ? "has the wrong kind of value" : "is missing");
  }
  for (const Attributes::Entry &entry : attributes.entries())
    if (llvm::none_of(specs, [&](const AttributeSpec &spec) { return spec.name == entry.first; }))
      return problem(entry.first, "is unknown");
  return llvm::Error::success();
}

llvm::Expected<TensorType> checkNode(const Node &node) {
  const OpDef &op = *node.op;
  if (std::ssize(node.inputs) < op.minInputs || std::ssize(node.inputs) > op.maxInputs)
    return nodeError(*node.origin, op.name + " cannot take " + llvm::Twine(node.inputs.size()) + " operands",
                     "give it " + llvm::Twine(op.minInputs));
  ALLOT_TRY(checkAttributes(*node.origin, op.name, op.attributes, node.attributes));
  ALLOT_TRY(checkType(*node.origin, node.type));
  for (Value input : node.inputs)
    if (op.kind != OpKind::Conversion && input->group != node.group)
      return nodeError(*node.origin,
                       op.name + " runs on " + node.group.str() + ", but an operand is on " +
                           input->group.str(),
                       "convert the operand first");
  ALLOT_ASSIGN(TensorType type, op.inferType(node));
  ALLOT_TRY(checkType(*node.origin, type));
  if (type.splitAxis() >= 0 && node.group.size() < 2)
    return nodeError(*node.origin, type.str() + " is split, but not over several devices",
                     "place the node on a group");
  if (type.splitAxis(GridAxis::Across) != type.splitAxis(GridAxis::Within) && !node.group.isGrid())
    return nodeError(*node.origin, type.str() + " is split along one axis of a grid, but is on no grid",
                     "place the node on a grid, such as {0,1;2,3}");
  return type;
}

static llvm::Error verifyAccess(const Module &module, const Node &node, llvm::StringSet<> &assigned) {
  const Variable *variable = module.findVariable(node.symbol());
  if (!variable)
    return nodeError(*node.origin, "there is no variable '" + node.symbol() + "'", "declare it");
  // A graph may be placed before the others that share its variables.
  bool matches = node.group.empty() ? variable->type.whole() == node.type
                                    : variable->type == node.type && variable->group == node.group;
  if (!matches)
    return nodeError(*node.origin,
                     "'" + node.symbol() + "' is " + variable->type.str() + " on " + variable->group.str() +
                         ", not " + node.type.str() + " on " + node.group.str(),
                     "use the variable as it is declared");
  if (node.is(ops::assign) && !assigned.insert(node.symbol()).second)
    return nodeError(*node.origin, "'" + node.symbol() + "' is assigned twice",
                     "assign it once in each graph");
  return llvm::Error::success();
}

static llvm::Error verifyInput(const Node &node, llvm::StringMap<TensorType> &inputs) {
  TensorType expected = node.type.whole();
  if (isControlInput(node.symbol()))
    expected = {isIntegerControl(node.symbol()) ? ElementType::I64 : ElementType::F32};
  expected = inputs.try_emplace(node.symbol(), expected).first->second;
  if (expected != node.type.whole())
    return nodeError(*node.origin,
                     "the input '" + node.symbol() + "' is both " + expected.str() + " and " +
                         node.type.str(),
                     "give the two inputs different names");
  return llvm::Error::success();
}

static llvm::Error verify(const Module &module, const Graph &graph) {
  llvm::StringSet<> assigned, outputs;
  llvm::StringMap<TensorType> inputs;
  auto isInGraph = [&](Value value, size_t before) {
    return static_cast<size_t>(value->id) < before && graph.nodes[value->id].get() == value;
  };
  for (auto [position, node] : llvm::enumerate(graph.nodes)) {
    if (!isInGraph(node.get(), position + 1) ||
        !llvm::all_of(node->inputs, [&](Value input) { return isInGraph(input, node->id); }))
      return internalError(node->origin->str() + ": " + node->op->name + " is out of order in '" +
                           graph.name + "'");
    ALLOT_ASSIGN(TensorType type, checkNode(*node));
    if (type != node->type)
      return internalError(node->origin->str() + ": " + node->op->name + " gives " + type.str() + ", not " +
                           node->type.str());
    if (node->op->kind == OpKind::Access)
      ALLOT_TRY(verifyAccess(module, *node, assigned));
    if (node->is(ops::input))
      ALLOT_TRY(verifyInput(*node, inputs));
  }
  for (const GraphOutput &output : graph.outputs) {
    if (!isInGraph(output.value, graph.nodes.size()))
      return internalError("the output '" + output.name + "' is not in '" + graph.name + "'");
    if (!outputs.insert(output.name).second)
      return nodeError(*output.value->origin, "two outputs are named '" + output.name + "'", "rename one");
  }
  return llvm::Error::success();
}

llvm::Error verify(const Module &module) {
  for (const Variable &variable : module.variables()) {
    Origin origin{.place = "variable '" + variable.name + "'"};
    ALLOT_TRY(checkType(origin, variable.type));
    if (!variable.type.elementCount().isStatic() ||
        (!variable.initial.empty() &&
         static_cast<int64_t>(variable.initial.size()) != variable.type.sizeBytes(1)))
      return nodeError(origin, "its data does not fill " + variable.type.str(),
                       "give it a fixed shape, and one value for each element");
  }
  for (const Graph &graph : module.graphs)
    ALLOT_TRY(verify(module, graph));
  return llvm::Error::success();
}

} // namespace allot
