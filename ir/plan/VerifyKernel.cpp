#include "ir/plan/VerifierParts.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::plan::verifier {
namespace {

/// Sets of loops are the bits of one word.
constexpr size_t maxLoops = 64;

/// What must be known before a value can be computed.
struct Needs {
  uint64_t loops = 0;
  /// The last stage whose reductions it uses.
  int stage = -1;

  void add(const Needs &other) {
    loops |= other.loops;
    stage = std::max(stage, other.stage);
  }
};

class KernelChecker {
public:
  KernelChecker(const Kernel &kernel, const Buffers &buffers) : kernel(kernel), buffers(buffers) {}

  llvm::Error check() {
    ALLOT_TRY(require(kernel.loops.size() <= maxLoops, "has more than {0} loops", maxLoops));
    ALLOT_TRY(require(isIndex(kernel.parallelCount, kernel.loops.size() + 1),
                      "{0} of its {1} loops are parallel", kernel.parallelCount, kernel.loops.size()));
    for (auto [index, operand] : llvm::enumerate(kernel.operands))
      ALLOT_TRY(within("operand " + llvm::Twine(index), buffers.check(operand.buffer, operand.type)));
    ALLOT_TRY(findReducingStages());
    for (auto [index, instruction] : llvm::enumerate(kernel.instructions))
      ALLOT_TRY(within("instruction %" + llvm::Twine(index), checkInstruction(instruction)));
    for (size_t index = 0; index < kernel.stages.size(); ++index)
      ALLOT_TRY(within("stage " + llvm::Twine(index), checkStage(static_cast<int>(index))));
    return llvm::Error::success();
  }

private:
  ElementType typeOf(int value) const { return kernel.instructions[value].type; }

  llvm::Error findReducingStages() {
    reducingStage.assign(kernel.instructions.size(), -1);
    for (auto [index, stage] : llvm::enumerate(kernel.stages))
      for (int value : stage.reductions) {
        ALLOT_TRY(require(isIndex(value, reducingStage.size()) && reducingStage[value] < 0 &&
                              kernel.instructions[value].kind == Instruction::Reduce,
                          "stage {0} lists %{1}, which is not a reduction or is listed twice", index, value));
        reducingStage[value] = static_cast<int>(index);
      }
    return llvm::Error::success();
  }

  llvm::Error use(int value, Needs &user) const {
    ALLOT_TRY(require(isIndex(value, needs.size()), "uses %{0}, which is not defined before it", value));
    user.add(needs[value]);
    return llvm::Error::success();
  }

  llvm::Error checkAffine(const Affine &affine, Needs &user) const {
    ALLOT_TRY(require(affine.strides.size() == kernel.loops.size(), "has {0} strides for {1} loops",
                      affine.strides.size(), kernel.loops.size()));
    for (auto [loop, stride] : llvm::enumerate(affine.strides))
      if (stride != 0)
        user.loops |= uint64_t{1} << loop;
    return llvm::Error::success();
  }

  llvm::Error checkAccess(const Access &access, ElementType type, Needs &user) const {
    ALLOT_TRY(
        require(isIndex(access.operand, kernel.operands.size()), "there is no operand {0}", access.operand));
    ALLOT_TRY(require(kernel.operands[access.operand].type == type, "operand {0} holds {1}, not {2}",
                      access.operand, nameOf(kernel.operands[access.operand].type), nameOf(type)));
    ALLOT_TRY(require(access.checked.size() <= maxLoops, "has more than {0} checked indices", maxLoops));
    for (const CheckedIndex &checked : access.checked) {
      ALLOT_TRY(use(checked.index, user));
      ALLOT_TRY(
          require(typeOf(checked.index) == ElementType::I64, "the index %{0} is not i64", checked.index));
    }
    return checkAffine(access.affine, user);
  }

  llvm::Error checkApply(const Instruction &instruction) const {
    ScalarOp op = instruction.op;
    llvm::ArrayRef<int> arguments = instruction.arguments;
    ALLOT_TRY(require(std::cmp_equal(arguments.size(), arityOf(op)), "{0} takes {1} arguments, not {2}",
                      nameOf(op), arityOf(op), arguments.size()));
    if (op == ScalarOp::Select)
      ALLOT_TRY(require(typeOf(arguments.consume_front()) == ElementType::Bool, "the condition is not bool"));
    ElementType type = typeOf(arguments.front());
    ALLOT_TRY(require(typeOf(arguments.back()) == type, "{0} mixes {1} and {2}", nameOf(op), nameOf(type),
                      nameOf(typeOf(arguments.back()))));
    ALLOT_TRY(require(accepts(op, type), "{0} does not take {1}", nameOf(op), nameOf(type)));
    auto isSingleOrHalf = [](ElementType side) {
      return side == ElementType::F32 || side == ElementType::BF16;
    };
    if (op == ScalarOp::Cast && (type == ElementType::F16 || instruction.type == ElementType::F16))
      return require(instruction.type == ElementType::F32 || instruction.type == type,
                     "f16 is cast only to f32");
    if (op == ScalarOp::Cast)
      return require((type != ElementType::BF16 && instruction.type != ElementType::BF16) ||
                         (isSingleOrHalf(type) && isSingleOrHalf(instruction.type)),
                     "bf16 is cast only to and from f32");
    return checkResult(instruction, isComparison(op) ? ElementType::Bool : type);
  }

  llvm::Error checkReduce(const Instruction &instruction) const {
    ALLOT_TRY(require(reducingStage[needs.size()] >= 0, "no stage computes this reduction"));
    ALLOT_TRY(require(instruction.arguments.size() == 1, "a reduction takes one argument"));
    ElementType type = typeOf(instruction.arguments[0]);
    ALLOT_TRY(require(accepts(ScalarOp::Add, type), "{0} cannot be reduced", nameOf(type)));
    return checkResult(instruction, isArgReduction(instruction.reduction) ? ElementType::I32 : type);
  }

  static llvm::Error checkResult(const Instruction &instruction, ElementType type) {
    return require(instruction.type == type, "has type {0}, but gives {1}", nameOf(instruction.type),
                   nameOf(type));
  }

  llvm::Error checkInstruction(const Instruction &instruction) {
    ALLOT_TRY(checkEnum(instruction.kind, Instruction::Reduce + 1, "kind of instruction"));
    ALLOT_TRY(checkEnum(instruction.type, elementTypeCount, "element type"));
    ALLOT_TRY(checkEnum(instruction.constant.type, elementTypeCount, "element type"));
    ALLOT_TRY(checkEnum(instruction.op, scalarOpCount, "operation"));
    ALLOT_TRY(checkEnum(instruction.reduction, reduceKindCount, "reduction"));
    ALLOT_TRY(require(instruction.kind >= Instruction::Apply || instruction.arguments.empty(),
                      "takes no arguments"));
    ALLOT_TRY(require(instruction.kind == Instruction::Load || instruction.access.checked.empty(),
                      "only a load has checked indices"));
    Needs own;
    for (int argument : instruction.arguments)
      ALLOT_TRY(use(argument, own));
    switch (instruction.kind) {
    case Instruction::Constant:
      ALLOT_TRY(checkResult(instruction, instruction.constant.type));
      ALLOT_TRY(require(isFloat(instruction.type) ||
                            Scalar::fromInteger(instruction.type, instruction.constant.integer).integer ==
                                instruction.constant.integer,
                        "{0} does not fit in {1}", instruction.constant.integer, nameOf(instruction.type)));
      break;
    case Instruction::Index:
      ALLOT_TRY(checkResult(instruction, ElementType::I64));
      ALLOT_TRY(checkAffine(instruction.access.affine, own));
      break;
    case Instruction::Load:
      ALLOT_TRY(checkAccess(instruction.access, instruction.type, own));
      break;
    case Instruction::Apply:
      ALLOT_TRY(checkApply(instruction));
      break;
    case Instruction::Reduce:
      ALLOT_TRY(checkReduce(instruction));
      own = {.stage = reducingStage[needs.size()]};
      break;
    }
    needs.push_back(own);
    return llvm::Error::success();
  }

  llvm::Error checkStore(const Store &store, bool inLastStage, Needs &stage) const {
    ALLOT_TRY(use(store.value, stage));
    ElementType type = typeOf(store.value);
    ALLOT_TRY(checkAccess(store.access, type, stage));
    ALLOT_TRY(require(!store.accumulate || (isFloat(type) && type != ElementType::BF16),
                      "only floats can be accumulated, and not bf16"));
    auto loadsIt = [&](const Instruction &instruction) {
      return instruction.kind == Instruction::Load && instruction.access.operand == store.access.operand;
    };
    return require(inLastStage || llvm::none_of(kernel.instructions, loadsIt),
                   "operand {0} is also loaded, so only the last stage may store it", store.access.operand);
  }

  llvm::Error checkStage(int index) const {
    const Stage &stage = kernel.stages[index];
    uint64_t running = llvm::maskTrailingOnes<uint64_t>(kernel.parallelCount);
    for (int loop : stage.loops) {
      ALLOT_TRY(require(isIndex(loop, kernel.loops.size()) && (running >> loop & 1) == 0,
                        "loop {0} is missing, parallel or listed twice", loop));
      running |= uint64_t{1} << loop;
    }
    Needs own;
    for (int value : stage.reductions)
      own.add(needs[kernel.instructions[value].arguments[0]]);
    for (auto [position, store] : llvm::enumerate(stage.stores))
      ALLOT_TRY(
          within("store " + llvm::Twine(position), checkStore(store, &stage == &kernel.stages.back(), own)));
    ALLOT_TRY(require((own.loops & ~running) == 0, "depends on loop {0}, which it does not run",
                      llvm::countr_zero(own.loops & ~running)));
    return require(own.stage < index, "uses a reduction that stage {0} computes", own.stage);
  }

  const Kernel &kernel;
  const Buffers &buffers;
  std::vector<int> reducingStage;
  /// One for each instruction checked so far.
  std::vector<Needs> needs;
};

llvm::Error checkAccessRange(const Kernel &kernel, const Access &access, const Buffers &buffers, int device) {
  __int128_t first = access.affine.offset.value(), last = first;
  bool happens = true;
  for (const CheckedIndex &checked : access.checked) {
    ALLOT_TRY(checkExtents(checked.extent));
    ALLOT_TRY(require(checked.stride.value() >= 0, "a checked index has a negative stride"));
    happens &= checked.extent.value() > 0;
    last += __int128_t{checked.stride.value()} * (checked.extent.value() - 1);
  }
  for (auto [stride, extent] : llvm::zip_equal(access.affine.strides, kernel.loops))
    (stride.value() < 0 ? first : last) += __int128_t{stride.value()} * (extent.value() - 1);
  if (!happens)
    return llvm::Error::success();
  return buffers.checkRange(kernel.operands[access.operand].buffer, device, first, last);
}

llvm::Error checkStoreRange(const Kernel &kernel, const Store &store, const Buffers &buffers, int device) {
  if (store.access.checked.empty())
    for (int loop = 0; loop < kernel.parallelCount; ++loop)
      ALLOT_TRY(require(kernel.loops[loop].value() == 1 || store.access.affine.strides[loop] != 0,
                        "every point of the parallel loop {0} stores to one element", loop));
  return checkAccessRange(kernel, store.access, buffers, device);
}

/// Checks the stores of a stage that runs, and marks the values that it uses directly.
llvm::Error checkStageRanges(const Kernel &kernel, const Stage &stage, const Buffers &buffers, int device,
                             std::vector<bool> &used) {
  Sizes inner;
  for (int loop : stage.loops)
    inner.push_back(kernel.loops[loop]);
  Sizes nest(llvm::ArrayRef(kernel.loops).take_front(kernel.parallelCount));
  nest.append(inner);
  ALLOT_TRY(checkExtents(nest, INT64_MAX / 2));
  if (elementCount(nest) == 0)
    return llvm::Error::success();
  for (int value : stage.reductions) {
    const Instruction &reduce = kernel.instructions[value];
    ALLOT_TRY(require(!isArgReduction(reduce.reduction) || elementCount(inner) <= INT32_MAX,
                      "the positions of %{0} do not fit in i32", value));
    used[reduce.arguments[0]] = true;
  }
  for (auto [position, store] : llvm::enumerate(stage.stores)) {
    ALLOT_TRY(within("store " + llvm::Twine(position), checkStoreRange(kernel, store, buffers, device)));
    used[store.value] = true;
    for (const CheckedIndex &checked : store.access.checked)
      used[checked.index] = true;
  }
  return llvm::Error::success();
}

} // namespace

llvm::Error checkStructure(const Kernel &kernel, const Buffers &buffers) {
  return KernelChecker(kernel, buffers).check();
}

llvm::Error checkRanges(const Kernel &kernel, const Buffers &buffers, int device) {
  for (const Size &extent : kernel.loops)
    ALLOT_TRY(checkExtents(extent));
  std::vector<bool> used(kernel.instructions.size());
  for (auto [index, stage] : llvm::enumerate(kernel.stages))
    ALLOT_TRY(within("stage " + llvm::Twine(index), checkStageRanges(kernel, stage, buffers, device, used)));
  // A load that only empty stages need never happens, and may well be from an empty buffer.
  for (size_t index = used.size(); index-- > 0;) {
    const Instruction &instruction = kernel.instructions[index];
    if (!used[index] || instruction.kind == Instruction::Reduce)
      continue;
    for (int argument : instruction.arguments)
      used[argument] = true;
    for (const CheckedIndex &checked : instruction.access.checked)
      used[checked.index] = true;
    if (instruction.kind == Instruction::Load)
      ALLOT_TRY(within("instruction %" + llvm::Twine(index),
                       checkAccessRange(kernel, instruction.access, buffers, device)));
  }
  return llvm::Error::success();
}

} // namespace allot::plan::verifier
