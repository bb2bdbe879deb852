#pragma once

#include "codegen/kernel/SymbolicKernel.h"
#include "ir/plan/Step.h"
#include "ir/support/Error.h"

#include <map>

namespace allot::plan {

/// The values of a size that share code: every `unit`th number from `lowest` to `highest`.
struct SizeClass {
  int64_t lowest = 0;
  int64_t highest = 0;
  int64_t unit = 1;
  friend auto operator<=>(const SizeClass &, const SizeClass &) = default;
};

/// 0, 1 and `largest` are each a class of their own, so the code for them has constants. Other classes reach
/// from one power of 4 to the next, so code is never tuned for a size over 4 times the real one. The
/// multiples of `alignment` are set apart from the rest.
SizeClass classOf(int64_t value, int64_t largest, int64_t alignment);

/// A kernel that does at `values` what the bound `kernel` does. Its larger sizes and I64 constants are
/// symbols, so it is the same for bound kernels whose numbers fall in the same classes. It is for kernels
/// that are built for a bound step, when nobody knows any more which numbers vary.
SymbolicKernel generalize(const Kernel &kernel, int64_t alignment, SymbolValues &values);

/// Turns the kernel of a step that is not bound into a `SymbolicKernel` for each class of its sizes.
class KernelSpecializer {
public:
  struct Variant {
    /// One for each of the plan's symbols that the kernel uses.
    std::vector<SizeClass> classes;
    /// A bit for each loop.
    uint64_t emptyLoops = 0;
    friend auto operator<=>(const Variant &, const Variant &) = default;
  };

  /// `step` outlives it.
  KernelSpecializer(const Step &step, int64_t alignment);

  /// The variant that runs at `binding`, and the values that its symbols then have.
  Variant classify(const Binding &binding, const Binding &largest, SymbolValues &values) const;
  SymbolicKernel specialize(const Variant &variant) const;

private:
  const Step &step;
  int64_t alignment;
  std::vector<Size::Symbol> symbols;
};

/// The code that one device has for the kernels of a plan. A step has at most a few variants for each of its
/// symbols, and finding one again takes no more than evaluating those.
template <class Code> class KernelVariants {
public:
  /// `alignment` is the widest vector that the emitter must prove to be aligned, in elements.
  explicit KernelVariants(int64_t alignment) : alignment(alignment) {}

  /// The code for `step`, which outlives this, and the values to launch it with at `binding`.
  llvm::Expected<const Code *>
  find(const Step &step, const Binding &binding, const Binding &largest, SymbolValues &values,
       llvm::function_ref<llvm::Expected<Code>(const SymbolicKernel &)> compile) {
    Known &known = steps.try_emplace(&step, step, alignment).first->second;
    KernelSpecializer::Variant variant = known.classify(binding, largest, values);
    auto found = known.code.find(variant);
    if (found == known.code.end()) {
      ALLOT_ASSIGN(Code code, compile(known.specialize(variant)));
      found = known.code.emplace(std::move(variant), std::move(code)).first;
    }
    return &found->second;
  }

private:
  struct Known : KernelSpecializer {
    using KernelSpecializer::KernelSpecializer;
    std::map<Variant, Code> code;
  };

  int64_t alignment;
  std::map<const Step *, Known> steps;
};

} // namespace allot::plan
