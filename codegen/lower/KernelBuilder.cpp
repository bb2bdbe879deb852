#include "codegen/lower/KernelBuilder.h"

#include "ir/graph/Ops.h"

#include <bit>
#include <climits>

namespace allot {
namespace {

using plan::Instruction;

/// After every reduction.
constexpr int lastLevel = INT_MAX;

bool areEqual(const Instruction &a, const Instruction &b) {
  return a.kind == b.kind && a.type == b.type && a.op == b.op && a.reduction == b.reduction &&
         a.arguments == b.arguments && a.constant.integer == b.constant.integer &&
         std::bit_cast<uint64_t>(a.constant.real) == std::bit_cast<uint64_t>(b.constant.real) &&
         a.access == b.access;
}

void addStride(plan::Affine &affine, size_t loop, const plan::Size &stride) {
  affine.strides.resize(std::max(affine.strides.size(), loop + 1));
  affine.strides[loop] += stride;
}

/// a + b · factor
plan::Affine addScaled(plan::Affine a, const plan::Affine &b, const plan::Size &factor) {
  a.offset += b.offset * factor;
  for (auto [loop, stride] : llvm::enumerate(b.strides))
    addStride(a, loop, stride * factor);
  return a;
}

void forEachReference(plan::Access &access, llvm::function_ref<void(int &)> visit) {
  for (plan::CheckedIndex &checked : access.checked)
    visit(checked.index);
}

void forEachReference(Instruction &instruction, llvm::function_ref<void(int &)> visit) {
  llvm::for_each(instruction.arguments, visit);
  forEachReference(instruction.access, visit);
}

void forEachStore(plan::Kernel &kernel, llvm::function_ref<void(plan::Store &)> visit) {
  for (plan::Stage &stage : kernel.stages)
    llvm::for_each(stage.stores, visit);
}

} // namespace

void removeUnused(plan::Kernel &kernel) {
  std::vector<bool> isLive(kernel.instructions.size());
  auto mark = [&](int &id) { isLive[id] = true; };
  forEachStore(kernel, [&](plan::Store &store) {
    mark(store.value);
    forEachReference(store.access, mark);
  });
  for (size_t id = isLive.size(); id-- > 0;)
    if (isLive[id])
      forEachReference(kernel.instructions[id], mark);

  std::vector<int> newIds(isLive.size()), newOperands(kernel.operands.size(), -1);
  std::vector<plan::KernelOperand> operands = std::exchange(kernel.operands, {});
  auto renumber = [&](int &id) { id = newIds[id]; };
  auto renumberOperand = [&](plan::Access &access) {
    if (newOperands[access.operand] < 0) {
      newOperands[access.operand] = static_cast<int>(kernel.operands.size());
      kernel.operands.push_back(operands[access.operand]);
    }
    access.operand = newOperands[access.operand];
  };
  std::vector<Instruction> instructions = std::exchange(kernel.instructions, {});
  for (auto [id, instruction] : llvm::enumerate(instructions)) {
    if (!isLive[id])
      continue;
    forEachReference(instruction, renumber);
    if (instruction.kind == Instruction::Load)
      renumberOperand(instruction.access);
    newIds[id] = static_cast<int>(kernel.instructions.size());
    kernel.instructions.push_back(std::move(instruction));
  }
  forEachStore(kernel, [&](plan::Store &store) {
    renumber(store.value);
    forEachReference(store.access, renumber);
    renumberOperand(store.access);
  });
  for (plan::Stage &stage : kernel.stages) {
    llvm::erase_if(stage.reductions, [&](int id) { return !isLive[id]; });
    llvm::for_each(stage.reductions, renumber);
  }
  llvm::erase_if(kernel.stages,
                 [](const plan::Stage &stage) { return stage.reductions.empty() && stage.stores.empty(); });
}

Shape withoutOnes(llvm::ArrayRef<Dim> shape) {
  Shape result(shape);
  llvm::erase_if(result, std::mem_fn(&Dim::isOne));
  return result;
}

KernelValue KernelBuilder::intern(Instruction instruction, LoopList loops) {
  for (auto [id, other] : llvm::enumerate(kernel.instructions))
    if (areEqual(instruction, other) && loops == reducedLoops[id])
      return {static_cast<int>(id)};
  int id = static_cast<int>(kernel.instructions.size()), level = 0;
  forEachReference(instruction, [&](int &argument) { level = std::max(level, levels[argument]); });
  if (instruction.kind == Instruction::Reduce)
    stages[{level++, loops}].reductions.push_back(id);
  kernel.instructions.push_back(std::move(instruction));
  reducedLoops.push_back(std::move(loops));
  levels.push_back(level);
  return {id};
}

KernelValue KernelBuilder::affine(plan::Affine index) {
  while (!index.strides.empty() && index.strides.back() == 0)
    index.strides.pop_back();
  return intern(
      {.kind = Instruction::Index, .type = ElementType::I64, .access = {.affine = std::move(index)}});
}

const plan::Affine *KernelBuilder::affineOf(KernelValue value) const {
  const Instruction &instruction = kernel.instructions[value.id];
  return instruction.kind == Instruction::Index ? &instruction.access.affine : nullptr;
}

int KernelBuilder::loopOf(KernelValue value) const {
  const plan::Affine *index = affineOf(value);
  if (!index || index->offset != 0 || index->strides.empty() || index->strides.back() != 1 ||
      llvm::count(index->strides, plan::Size()) != std::ssize(index->strides) - 1)
    return -1;
  return static_cast<int>(index->strides.size()) - 1;
}

KernelBuilder::LoopList KernelBuilder::loopsOf(llvm::ArrayRef<KernelValue> index) const {
  LoopList loops;
  for (KernelValue value : index)
    if (int loop = loopOf(value); loop >= 0)
      loops.push_back(loop);
  return loops;
}

KernelValue KernelBuilder::constant(const Scalar &value) {
  return intern({.kind = Instruction::Constant, .type = value.type, .constant = value});
}

bool KernelBuilder::isTrue(KernelValue value) const {
  const Instruction &instruction = kernel.instructions[value.id];
  return instruction.kind == Instruction::Constant && instruction.type == ElementType::Bool &&
         instruction.constant.integer == 1;
}

std::optional<KernelValue> KernelBuilder::fold(ScalarOp op, llvm::ArrayRef<KernelValue> arguments) {
  using enum ScalarOp;
  if ((op == And || op == Select) && isTrue(arguments[0]))
    return arguments[1];
  if (op == And && isTrue(arguments[1]))
    return arguments[0];
  if (arguments.size() != 2)
    return std::nullopt;
  const plan::Affine *a = affineOf(arguments[0]), *b = affineOf(arguments[1]);
  if (op == Equal && arguments[0] == arguments[1] && !isFloat(kernel.instructions[arguments[0].id].type))
    return truth();
  if ((op == Mul || op == Div) && b && *b == plan::Affine{1})
    return arguments[0];
  if (!a || !b)
    return std::nullopt;
  if (op == Add || op == Sub)
    return affine(addScaled(*a, *b, op == Add ? 1 : -1));
  if (op == Mul && (a->strides.empty() || b->strides.empty()))
    return affine(a->strides.empty() ? addScaled({}, *b, a->offset) : addScaled({}, *a, b->offset));
  return std::nullopt;
}

KernelValue KernelBuilder::apply(ScalarOp op, llvm::ArrayRef<KernelValue> arguments) {
  if (std::optional<KernelValue> folded = fold(op, arguments))
    return *folded;
  if (ElementType type = kernel.instructions[arguments.back().id].type;
      type == ElementType::BF16 && !accepts(op, type)) {
    llvm::SmallVector<KernelValue, 2> wide;
    for (KernelValue argument : arguments)
      wide.push_back(cast(argument, ElementType::F32));
    return isComparison(op) ? apply(op, wide) : cast(apply(op, wide), type);
  }
  Instruction instruction{.kind = Instruction::Apply,
                          .type = isComparison(op) ? ElementType::Bool
                                                   : kernel.instructions[arguments.back().id].type,
                          .op = op};
  for (KernelValue argument : arguments)
    instruction.arguments.push_back(argument.id);
  return intern(std::move(instruction));
}

KernelValue KernelBuilder::cast(KernelValue value, ElementType type) {
  if (kernel.instructions[value.id].type == type)
    return value;
  return intern({.kind = Instruction::Apply, .type = type, .op = ScalarOp::Cast, .arguments = {value.id}});
}

KernelIndex KernelBuilder::addLoops(llvm::ArrayRef<Dim> dims) {
  KernelIndex index;
  for (const Dim &dim : dims) {
    plan::Affine variable;
    addStride(variable, kernel.loops.size(), 1);
    kernel.loops.push_back(sizes.localSize(dim, group));
    index.push_back(affine(std::move(variable)));
  }
  return index;
}

static KernelIndex spreadOver(KernelContext &k, llvm::ArrayRef<Dim> dims,
                              llvm::ArrayRef<KernelValue> variables) {
  KernelIndex index;
  for (const Dim &dim : dims)
    index.push_back(dim.isOne() ? k.integer(0) : variables.consume_front());
  return index;
}

KernelIndex KernelBuilder::parallelLoops(llvm::ArrayRef<Dim> loops) {
  assert(kernel.loops.empty() && "the parallel loops come first");
  KernelIndex variables = addLoops(withoutOnes(loops));
  kernel.parallelCount = static_cast<int>(variables.size());
  return spreadOver(*this, loops, variables);
}

/// Nests of equal extents share their loops, so that sibling reductions land in one stage and share their
/// loads.
KernelIndex KernelBuilder::innerLoops(llvm::ArrayRef<Dim> loops) {
  Shape dims = withoutOnes(loops);
  auto nest = llvm::find_if(innerNests, [&](const auto &known) { return known.first == dims; });
  if (nest == innerNests.end())
    nest = innerNests.emplace(nest, dims, addLoops(dims));
  return spreadOver(*this, loops, nest->second);
}

KernelValue KernelBuilder::reduce(ReduceKind kind, llvm::ArrayRef<Dim> loops, Body body) {
  KernelIndex inner = innerLoops(loops);
  KernelValue term = body(inner);
  LoopList reduced = loopsOf(inner);
  if (reduced.empty())
    return isArgReduction(kind) ? zero(ElementType::I32) : term;
  return intern({.kind = Instruction::Reduce,
                 .type = isArgReduction(kind) ? ElementType::I32 : kernel.instructions[term.id].type,
                 .reduction = kind,
                 .arguments = {term.id}},
                std::move(reduced));
}

plan::Access KernelBuilder::access(plan::KernelOperand operand, const Strided &strided,
                                   const plan::Sizes &extents, llvm::ArrayRef<KernelValue> index) {
  auto known = llvm::find_if(
      kernel.operands, [&](const plan::KernelOperand &other) { return other.buffer == operand.buffer; });
  if (known == kernel.operands.end())
    known = kernel.operands.insert(known, operand);
  plan::Access result{.operand = static_cast<int>(known - kernel.operands.begin()),
                      .affine = {strided.offset}};
  for (auto [position, extent, stride] : llvm::zip(index, extents, strided.strides)) {
    if (int loop = loopOf(position); loop >= 0 && kernel.loops[loop] == extent)
      addStride(result.affine, loop, stride);
    else if (extent != 1 || position != integer(0))
      result.checked.push_back({position.id, extent, stride});
  }
  return result;
}

plan::Access KernelBuilder::accessTo(Value value, llvm::ArrayRef<KernelValue> index) {
  return access({surroundings.bufferOf(strides[value].base), value->type.element}, strides[value],
                sizes.localSizes(value), index);
}

KernelValue KernelBuilder::lookUp(const Literal &table, KernelValue position) {
  return intern({.kind = Instruction::Load,
                 .type = table.type,
                 .access = access({surroundings.tableOf(table), table.type}, {.strides = {1}},
                                  {table.count()}, position)});
}

KernelValue KernelBuilder::element(Value operand, llvm::ArrayRef<KernelValue> index) {
  if (surroundings.isComputed(operand))
    return compute(*operand, index);
  Read &read = readList.emplace_back(Read{operand});
  for (auto [dim, position] : llvm::zip(operand->type.shape, index))
    if (!dim.isOne())
      read.loops.push_back(loopOf(position));
  return intern(
      {.kind = Instruction::Load, .type = operand->type.element, .access = accessTo(operand, index)});
}

KernelValue KernelBuilder::compute(const Node &node, llvm::ArrayRef<KernelValue> index) {
  // Along an axis of extent 1 only position 0 is in range, and what lies out of range may be anything.
  std::pair key(node.id, KernelIndex(index));
  for (auto [dim, position] : llvm::zip(node.type.shape, key.second))
    if (dim.isOne())
      position = integer(0);
  if (auto known = elements.find(key); known != elements.end())
    return known->second;
  KernelValue value =
      node.is(ops::assign) ? element(node.inputs[0], key.second) : node.op->element(*this, node, key.second);
  return elements[key] = value;
}

void KernelBuilder::storeResult(const Node &node, llvm::ArrayRef<KernelValue> loops,
                                llvm::ArrayRef<KernelValue> variables) {
  KernelIndex index = spreadOver(*this, node.type.shape, variables);
  KernelValue value = compute(node, index);
  plan::Store store{accessTo(&node, index), value.id};
  stages[{loops.empty() ? lastLevel : levels[value.id], loopsOf(loops)}].stores.push_back(std::move(store));
}

void KernelBuilder::write(const Node &node) {
  written = &node;
  node.op->write(*this, node);
}

void KernelBuilder::writeOnto(Value table, const Node &scatter, const Node &result) {
  written = &result;
  initial = table;
  scatter.op->write(*this, scatter);
}

void KernelBuilder::store(llvm::ArrayRef<KernelValue> loops, llvm::ArrayRef<KernelValue> index,
                          KernelValue value, bool accumulate) {
  if (initial && !accumulate)
    value = element(initial, index);
  plan::Store store{accessTo(written, index), value.id, accumulate};
  stages[{static_cast<int>(stages.size()), loopsOf(loops)}].stores.push_back(std::move(store));
}

plan::Kernel KernelBuilder::finish() {
  for (auto &[key, stage] : stages) {
    stage.loops = key.second;
    kernel.stages.push_back(std::move(stage));
  }
  removeUnused(kernel);
  for (Instruction &instruction : kernel.instructions)
    if (instruction.kind == Instruction::Index || instruction.kind == Instruction::Load)
      instruction.access.affine.strides.resize(kernel.loops.size());
  forEachStore(kernel, [&](plan::Store &store) { store.access.affine.strides.resize(kernel.loops.size()); });
  return std::move(kernel);
}

} // namespace allot
