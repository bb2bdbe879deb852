#include "tests/support/KernelInterpreter.h"

#include "codegen/kernel/KernelAnalysis.h"
#include "ir/support/ScalarEvaluation.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include <cmath>

namespace allot::test {
namespace {

using plan::Instruction;

Scalar convert(Scalar value, ElementType type) { return evaluateScalarOp(ScalarOp::Cast, type, value); }

class Reduction {
public:
  Reduction(ReduceKind kind, ElementType type)
      : kind(kind), total(Scalar::identity(kind, isFloat(type) ? ElementType::F64 : type)) {}

  void add(Scalar term) {
    term = convert(term, total.type);
    bool highest = kind == ReduceKind::Max || kind == ReduceKind::ArgMax;
    if (kind == ReduceKind::Sum || kind == ReduceKind::Product) {
      total = evaluateScalarOp(kind == ReduceKind::Sum ? ScalarOp::Add : ScalarOp::Mul, total.type,
                               {total, term});
    } else if (!std::isnan(total.real) &&
               (std::isnan(term.real) || (highest ? isLess(total, term) : isLess(term, total)))) {
      total = term;
      position = count;
    }
    ++count;
  }

  Scalar result(ElementType type) const {
    return isArgReduction(kind) ? Scalar::fromInteger(type, position) : convert(total, type);
  }

private:
  static bool isLess(Scalar a, Scalar b) { return a.real < b.real || a.integer < b.integer; }

  ReduceKind kind;
  Scalar total;
  int64_t position = 0;
  int64_t count = 0;
};

class Interpreter {
public:
  Interpreter(const plan::Kernel &kernel, llvm::ArrayRef<void *> operands)
      : kernel(kernel), operands(operands), variables(kernel.loops.size()),
        values(kernel.instructions.size()) {}

  void run() {
    std::vector<llvm::BitVector> needed;
    needed.reserve(kernel.stages.size());
    for (const plan::Stage &stage : kernel.stages)
      needed.push_back(plan::neededBy(stage, kernel));
    forEachPoint(llvm::to_vector(llvm::seq(kernel.parallelCount)), [&] {
      for (auto [stage, instructions] : llvm::zip_equal(kernel.stages, needed))
        runStage(stage, instructions);
    });
  }

private:
  void forEachPoint(llvm::ArrayRef<int> loops, llvm::function_ref<void()> body) {
    if (loops.empty()) {
      body();
      return;
    }
    for (int64_t i = 0; i < kernel.loops[loops.front()].value(); ++i) {
      variables[loops.front()] = i;
      forEachPoint(loops.drop_front(), body);
    }
  }

  void runStage(const plan::Stage &stage, const llvm::BitVector &needed) {
    llvm::SmallVector<Reduction, 2> reductions;
    for (int id : stage.reductions)
      reductions.emplace_back(kernel.instructions[id].reduction,
                              kernel.instructions[kernel.instructions[id].arguments[0]].type);
    forEachPoint(stage.loops, [&] {
      for (unsigned id : needed.set_bits())
        if (kernel.instructions[id].kind != Instruction::Reduce)
          values[id] = evaluate(kernel.instructions[id]);
      for (auto [id, reduction] : llvm::zip_equal(stage.reductions, reductions))
        reduction.add(values[kernel.instructions[id].arguments[0]]);
      for (const plan::Store &each : stage.stores)
        store(each);
    });
    for (auto [id, reduction] : llvm::zip_equal(stage.reductions, reductions))
      values[id] = reduction.result(kernel.instructions[id].type);
  }

  int64_t valueOf(const plan::Affine &affine) const {
    int64_t sum = affine.offset.value();
    for (size_t loop = 0; loop < variables.size(); ++loop)
      sum += affine.strides[loop].value() * variables[loop];
    return sum;
  }

  /// Null if a check fails.
  void *addressOf(const plan::Access &access) const {
    int64_t element = valueOf(access.affine);
    for (const plan::CheckedIndex &checked : access.checked) {
      int64_t index = values[checked.index].integer;
      if (index < 0 || index >= checked.extent.value())
        return nullptr;
      element += index * checked.stride.value();
    }
    return static_cast<char *>(operands[access.operand]) +
           (element * sizeInBytes(kernel.operands[access.operand].type));
  }

  Scalar evaluate(const Instruction &instruction) const {
    if (instruction.kind == Instruction::Constant)
      return instruction.constant;
    if (instruction.kind == Instruction::Index)
      return {.type = ElementType::I64, .integer = valueOf(instruction.access.affine)};
    if (instruction.kind == Instruction::Load) {
      const void *address = addressOf(instruction.access);
      return address != nullptr ? Scalar::load(instruction.type, address) : Scalar{.type = instruction.type};
    }
    llvm::SmallVector<Scalar, 3> arguments;
    for (int argument : instruction.arguments)
      arguments.push_back(values[argument]);
    return evaluateScalarOp(instruction.op, instruction.type, arguments);
  }

  void store(const plan::Store &store) const {
    void *address = addressOf(store.access);
    if (address == nullptr)
      return;
    Scalar value = values[store.value];
    if (store.accumulate)
      value = evaluateScalarOp(ScalarOp::Add, value.type, {Scalar::load(value.type, address), value});
    value.store(address);
  }

  const plan::Kernel &kernel;
  llvm::ArrayRef<void *> operands;
  std::vector<int64_t> variables;
  std::vector<Scalar> values;
};

} // namespace

void interpretKernel(const plan::Kernel &kernel, llvm::ArrayRef<void *> operands) {
  Interpreter(kernel, operands).run();
}

} // namespace allot::test
