#pragma once

#include "codegen/kernel/SymbolicKernel.h"

#include <optional>
#include <string>

namespace allot::test {

/// A bound kernel, and what to put in its operands.
struct KernelCase {
  std::string name;
  plan::Kernel kernel;
  /// For each operand, the values to draw its elements from.
  std::vector<std::vector<Scalar>> contents;
  /// Floats may differ by this much, relative to the larger of 1 and the expected value.
  double tolerance = 0;
  /// If set, emitters get this in place of `kernel`, and it runs with `symbolValues`.
  std::optional<plan::SymbolicKernel> symbolic;
  plan::SymbolValues symbolValues;

  plan::SymbolicKernel toEmit() const { return symbolic.value_or(kernel); }
};

using Numbers = llvm::SmallVector<int64_t, 6>;

/// Takes numbers, or sizes that vary.
struct SizeList : plan::Sizes {
  SizeList() = default;
  SizeList(std::initializer_list<plan::Size> sizes) : plan::Sizes(sizes) {}
  // NOLINTBEGIN(google-explicit-constructor): they are all lists of sizes.
  SizeList(const Numbers &numbers) : plan::Sizes(numbers.begin(), numbers.end()) {}
  SizeList(const plan::Sizes &sizes) : plan::Sizes(sizes) {}
  // NOLINTEND(google-explicit-constructor)
};

/// Writes kernels by hand. Lists of strides follow the loops, and may leave out zeros at their end.
class KernelBuilder {
public:
  /// The stages' loops are numbered after the parallel ones.
  KernelBuilder(const SizeList &parallelExtents, const SizeList &stageExtents);

  /// Adds an operand that holds small numbers, in halves if they are floats, so that sums are exact.
  int operand(ElementType type = ElementType::F32);
  int operand(ElementType type, std::vector<Scalar> contents);
  /// Adds an I64 operand that holds the numbers from `lowest` to `highest`.
  int indexOperand(int64_t lowest, int64_t highest);
  plan::Access at(int operand, const SizeList &strides, const plan::Size &offset = 0,
                  llvm::ArrayRef<plan::CheckedIndex> checked = {}) const;

  int constant(Scalar value);
  int real(double value, ElementType type = ElementType::F32) {
    return constant(Scalar::fromReal(type, value));
  }
  int integer(int64_t value) { return constant(Scalar::fromInteger(ElementType::I64, value)); }
  int index(const SizeList &strides, const plan::Size &offset = 0);
  int load(const plan::Access &access);
  /// Loads from a new operand.
  int input(const SizeList &strides, ElementType type = ElementType::F32) {
    return load(at(operand(type), strides));
  }
  int apply(ScalarOp op, llvm::ArrayRef<int> arguments);
  int cast(int value, ElementType type);
  ElementType typeOf(int value) const { return result.kernel.instructions[value].type; }

  /// Starts a stage, which the calls below add to.
  void stage(llvm::ArrayRef<int> loops = {});
  int reduce(ReduceKind kind, int value);
  void store(const plan::Access &access, int value, bool accumulate = false);
  /// Stores to a new operand.
  void output(const SizeList &strides, int value) { store(at(operand(typeOf(value)), strides), value); }

  KernelCase finish(std::string name, double tolerance = 0);

private:
  int add(plan::Instruction instruction);

  KernelCase result;
};

} // namespace allot::test
