#include "codegen/kernel/KernelKey.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include <bit>

namespace allot::plan {

static void print(llvm::raw_ostream &out, const Access &access) {
  out << '@' << access.operand << '[' << access.affine.offset.str();
  for (const Size &stride : access.affine.strides)
    out << ' ' << stride.str();
  for (const CheckedIndex &checked : access.checked)
    out << " %" << checked.index << '<' << checked.extent.str() << '*' << checked.stride.str();
  out << ']';
}

std::string keyOf(const Instruction &instruction) {
  std::string key;
  llvm::raw_string_ostream out(key);
  out << nameOf(instruction.type) << ' ';
  switch (instruction.kind) {
  case Instruction::Constant:
    out << instruction.constant.integer << ' ' << std::bit_cast<uint64_t>(instruction.constant.real);
    break;
  case Instruction::Index:
    out << "index ";
    print(out, {.affine = instruction.access.affine});
    break;
  case Instruction::Load:
    out << "load ";
    print(out, instruction.access);
    break;
  case Instruction::Apply:
    out << nameOf(instruction.op);
    break;
  case Instruction::Reduce:
    out << "reduce " << nameOf(instruction.reduction);
    break;
  }
  for (int argument : instruction.arguments)
    out << " %" << argument;
  return key;
}

std::string keyOf(const SymbolicKernel &kernel) {
  std::string key;
  llvm::raw_string_ostream out(key);
  out << "operands";
  for (const KernelOperand &operand : kernel.operands)
    out << ' ' << nameOf(operand.type);
  out << "\nsymbols";
  for (int64_t limit : kernel.symbolLimits)
    out << ' ' << limit;
  out << "\nloops";
  for (const Size &extent : kernel.loops)
    out << ' ' << extent.str();
  out << "\nparallel " << kernel.parallelCount << '\n';
  for (const Instruction &instruction : kernel.instructions)
    out << keyOf(instruction) << '\n';
  for (const Stage &stage : kernel.stages) {
    out << "stage";
    for (int loop : stage.loops)
      out << ' ' << loop;
    for (int reduction : stage.reductions)
      out << " %" << reduction;
    for (const Store &store : stage.stores) {
      out << (store.accumulate ? "\n add %" : "\n store %") << store.value;
      print(out, store.access);
    }
    out << '\n';
  }
  return key;
}

} // namespace allot::plan
