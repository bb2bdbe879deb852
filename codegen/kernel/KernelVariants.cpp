#include "codegen/kernel/KernelVariants.h"

#include "codegen/kernel/KernelAnalysis.h"
#include "codegen/kernel/KernelSimplify.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::plan {

/// The members of a class as a size, which takes a new symbol if there are several.
static Size memberOf(SizeClass sizes, SymbolValues &limits) {
  if (sizes.lowest == sizes.highest)
    return sizes.lowest;
  limits.push_back((sizes.highest - sizes.lowest) / sizes.unit);
  return (kernelSymbol(static_cast<int>(limits.size()) - 1) * sizes.unit) + sizes.lowest;
}

/// Adds the value at which `memberOf` gives `value`.
static void addValue(SizeClass sizes, int64_t value, SymbolValues &values) {
  if (sizes.lowest < sizes.highest)
    values.push_back((value - sizes.lowest) / sizes.unit);
}

SizeClass classOf(int64_t value, int64_t largest, int64_t alignment) {
  if (value <= 1 || value == largest || value > INT64_MAX / 4)
    return {value, value};
  int64_t power = 4;
  while (power < value)
    power *= 4;
  int64_t unit = value % alignment == 0 ? alignment : 1;
  int64_t highest = value < largest ? std::min(power, largest) : power;
  return {(power / 4 / unit + 1) * unit, highest / unit * unit, unit};
}

SymbolicKernel generalize(const Kernel &kernel, int64_t alignment, SymbolValues &values) {
  SymbolicKernel general = simplifyKernel(kernel);
  std::map<int64_t, Size> symbols;
  // Small numbers are windows, shifts and the like, and huge ones are the constants of hashes.
  auto varies = [](int64_t number, int64_t smallest) {
    return ValueRange{number, number}.fitsIn(30) && std::abs(number) >= smallest;
  };
  auto replace = [&](Size &size) {
    int64_t number = size.value();
    if (!varies(number, 5))
      return;
    auto [entry, isNew] = symbols.try_emplace(std::abs(number));
    if (isNew) {
      SizeClass sizes = classOf(entry->first, /*largest=*/0, alignment);
      entry->second = memberOf(sizes, general.symbolLimits);
      addValue(sizes, entry->first, values);
    }
    size = entry->second * (number < 0 ? -1 : 1);
  };
  for (Instruction &instruction : general.instructions)
    if (instruction.kind == Instruction::Constant && instruction.type == ElementType::I64 &&
        varies(instruction.constant.integer, 65))
      instruction = {.kind = Instruction::Index,
                     .type = ElementType::I64,
                     .access = {.affine = {instruction.constant.integer, Sizes(general.loops.size())}}};
  llvm::for_each(general.loops, replace);
  forEachAccess(general, [&](Access &access) {
    replace(access.affine.offset);
    llvm::for_each(access.affine.strides, replace);
    for (CheckedIndex &checked : access.checked) {
      replace(checked.extent);
      replace(checked.stride);
    }
  });
  return general;
}

KernelSpecializer::KernelSpecializer(const Step &step, int64_t alignment) : step(step), alignment(alignment) {
  Step copy = step;
  forEachSize(copy, [&](const Size &size) {
    for (const Size::Term &term : size.terms())
      for (Size::Symbol symbol : term.symbols)
        if (!llvm::is_contained(symbols, symbol))
          symbols.push_back(symbol);
  });
}

KernelSpecializer::Variant KernelSpecializer::classify(const Binding &binding, const Binding &largest,
                                                       SymbolValues &values) const {
  Variant variant;
  values.clear();
  for (Size::Symbol symbol : symbols) {
    Size size = Size::of(symbol);
    int64_t value = size.evaluate(binding);
    addValue(variant.classes.emplace_back(classOf(value, size.evaluate(largest), alignment)), value, values);
  }
  for (auto [loop, extent] : llvm::enumerate(std::get<Kernel>(step.work).loops))
    if (extent.evaluate(binding) == 0)
      variant.emptyLoops |= uint64_t{1} << loop;
  return variant;
}

SymbolicKernel KernelSpecializer::specialize(const Variant &variant) const {
  SymbolValues limits;
  Sizes replacements;
  for (SizeClass sizes : variant.classes)
    replacements.push_back(memberOf(sizes, limits));
  Step copy = step;
  forEachSize(copy, [&](Size &size) {
    Size replaced = size.constant();
    for (const Size::Term &term : size.terms()) {
      Size product = term.coefficient;
      for (Size::Symbol symbol : term.symbols)
        product *= replacements[llvm::find(symbols, symbol) - symbols.begin()];
      replaced += product;
    }
    size = std::move(replaced);
  });
  SymbolicKernel kernel(std::get<Kernel>(std::move(copy.work)), std::move(limits));
  for (auto [loop, extent] : llvm::enumerate(kernel.loops))
    if ((variant.emptyLoops >> loop & 1) != 0)
      extent = 0;
  return kernel;
}

} // namespace allot::plan
