#include "codegen/kernel/SymbolicKernel.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::plan {

// A plan's splits mean nothing to an emitter, so their numbers are free to name its symbols.
Size kernelSymbol(int position) { return Size::of({.kind = Size::Symbol::ShardSize, .split = position}); }
int positionOf(Size::Symbol symbol) { return symbol.split; }

ValueRange SymbolicKernel::rangeOf(const Size &size) const {
  ValueRange range{size.constant(), size.constant()};
  for (const Size::Term &term : size.terms()) {
    int64_t reach = term.coefficient;
    for (Size::Symbol symbol : term.symbols)
      if (__builtin_mul_overflow(reach, symbolLimits[positionOf(symbol)], &reach))
        return {};
    if (int64_t &end = reach < 0 ? range.lowest : range.highest; __builtin_add_overflow(end, reach, &end))
      return {};
  }
  return range;
}

int64_t evaluate(const Size &size, llvm::ArrayRef<int64_t> symbolValues) {
  auto sum = static_cast<uint64_t>(size.constant());
  for (const Size::Term &term : size.terms()) {
    auto product = static_cast<uint64_t>(term.coefficient);
    for (Size::Symbol symbol : term.symbols)
      product *= symbolValues[positionOf(symbol)];
    sum += product;
  }
  return static_cast<int64_t>(sum);
}

bool isMultiple(const Size &size, int64_t divisor) {
  return size.constant() % divisor == 0 &&
         llvm::all_of(size.terms(), [&](const Size::Term &term) { return term.coefficient % divisor == 0; });
}

Size exactQuotient(const Size &size, int64_t divisor) {
  Size quotient = size.constant() / divisor;
  for (const Size::Term &term : size.terms()) {
    Size part = term.coefficient / divisor;
    for (Size::Symbol symbol : term.symbols)
      part *= Size::of(symbol);
    quotient += part;
  }
  return quotient;
}

} // namespace allot::plan
