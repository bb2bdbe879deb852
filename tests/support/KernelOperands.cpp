#include "tests/support/KernelOperands.h"

#include "codegen/kernel/KernelAnalysis.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Process.h>

#include <cmath>
#include <random>

namespace allot::test {
namespace {

using llvm::sys::Memory;

constexpr char guardByte = 0x5a;

std::vector<int64_t> elementCounts(const plan::Kernel &kernel) {
  std::vector<int64_t> counts(kernel.operands.size());
  auto include = [&](const plan::Access &access) {
    int64_t last = plan::rangeOf(access.affine, kernel).highest;
    for (const plan::CheckedIndex &checked : access.checked)
      last += (checked.extent.value() - 1) * checked.stride.value();
    counts[access.operand] = std::max(counts[access.operand], last + 1);
  };
  for (const plan::Instruction &instruction : kernel.instructions)
    if (instruction.kind == plan::Instruction::Load)
      include(instruction.access);
  for (const plan::Stage &stage : kernel.stages)
    for (const plan::Store &store : stage.stores)
      include(store.access);
  return counts;
}

bool isClose(Scalar actual, Scalar expected, double tolerance) {
  if (!std::isfinite(expected.real))
    return std::isnan(expected.real) ? std::isnan(actual.real) : actual.real == expected.real;
  return actual.integer == expected.integer &&
         std::fabs(actual.real - expected.real) <= tolerance * std::max(1.0, std::fabs(expected.real));
}

} // namespace

GuardedBuffer::GuardedBuffer(size_t sizeBytes, bool protectEnd) {
  size_t page = llvm::sys::Process::getPageSizeEstimate();
  size_t inner = ((sizeBytes / page) + 2) * page;
  std::error_code failure;
  block = llvm::sys::OwningMemoryBlock(Memory::allocateMappedMemory(inner + (2 * page), nullptr, 0, failure));
  accessible = {static_cast<char *>(block.base()) + page, inner};
  if (failure || Memory::protectMappedMemory({accessible.data(), inner}, Memory::MF_READ | Memory::MF_WRITE))
    llvm::reportFatalInternalError("cannot map a test buffer");
  llvm::fill(accessible, guardByte);
  usable = protectEnd ? accessible.take_back(sizeBytes) : accessible.take_front(sizeBytes);
}

bool GuardedBuffer::guardsAreIntact() const {
  auto isGuard = [](char byte) { return byte == guardByte; };
  return std::all_of(accessible.begin(), usable.begin(), isGuard) &&
         std::all_of(usable.end(), accessible.end(), isGuard);
}

KernelOperands::KernelOperands(const KernelCase &kernelCase, bool protectEnds) : kernelCase(kernelCase) {
  std::minstd_rand random(kernelCase.name.size());
  std::vector<int64_t> counts = elementCounts(kernelCase.kernel);
  for (auto [count, contents] : llvm::zip_equal(counts, kernelCase.contents)) {
    int64_t elementBytes = sizeInBytes(contents[0].type);
    char *base = buffers.emplace_back(count * elementBytes, protectEnds).bytes().data();
    bases.push_back(base);
    for (int64_t element = 0; element < count; ++element)
      contents[random() % contents.size()].store(base + (element * elementBytes));
  }
}

testing::AssertionResult KernelOperands::match(const KernelOperands &expected) const {
  for (auto [operand, buffer] : llvm::enumerate(buffers)) {
    if (!buffer.guardsAreIntact())
      return testing::AssertionFailure() << kernelCase.name << " wrote outside operand " << operand;
    // Bool is read as U8, so that a byte other than 0 or 1 shows.
    ElementType type = kernelCase.kernel.operands[operand].type;
    type = type == ElementType::Bool ? ElementType::U8 : type;
    for (size_t offset = 0; offset < buffer.bytes().size(); offset += sizeInBytes(type)) {
      Scalar got = Scalar::load(type, &buffer.bytes()[offset]);
      Scalar wanted = Scalar::load(type, &expected.buffers[operand].bytes()[offset]);
      if (!isClose(got, wanted, kernelCase.tolerance))
        return testing::AssertionFailure()
               << kernelCase.name << ": byte " << offset << " of operand " << operand << " starts "
               << got.toReal() << ", not " << wanted.toReal();
    }
  }
  return testing::AssertionSuccess();
}

} // namespace allot::test
