#pragma once

#include "tests/support/KernelBuilder.h"

#include <gtest/gtest.h>
#include <llvm/Support/Memory.h>

namespace allot::test {

/// Bytes that touch a protected page at one end, so that even a stray read faults, and have guard bytes at
/// the other.
class GuardedBuffer {
public:
  GuardedBuffer(size_t sizeBytes, bool protectEnd);

  llvm::MutableArrayRef<char> bytes() const { return usable; }
  bool guardsAreIntact() const;

private:
  llvm::sys::OwningMemoryBlock block;
  llvm::MutableArrayRef<char> accessible;
  llvm::MutableArrayRef<char> usable;
};

/// The operands of a case, each just large enough for its accesses, and with the same contents every time.
class KernelOperands {
public:
  explicit KernelOperands(const KernelCase &kernelCase, bool protectEnds = true);

  llvm::ArrayRef<void *> addresses() const { return bases; }
  llvm::MutableArrayRef<char> bytes(int operand) const { return buffers[operand].bytes(); }
  /// Whether every element is within the case's tolerance of `expected`, and no guard byte has changed.
  testing::AssertionResult match(const KernelOperands &expected) const;

private:
  const KernelCase &kernelCase;
  std::vector<GuardedBuffer> buffers;
  std::vector<void *> bases;
};

} // namespace allot::test
