#include "codegen/cuda/Count.h"

#include <llvm/Support/MathExtras.h>

namespace allot::cuda {

Count::Count(const plan::Size &size, const plan::SymbolicKernel &kernel)
    : bounds(kernel.rangeOf(size)), formula(size.str()) {
  if (!size.isConstant())
    evaluate = [size](llvm::ArrayRef<int64_t> values) { return plan::evaluate(size, values); };
}

Count Count::combine(const Count &a, char sign, const Count &b, int64_t (*function)(int64_t, int64_t)) {
  Count result = function(a.highest(), b.highest());
  if (a.isConstant() && b.isConstant())
    return result;
  result.bounds.lowest = 0;
  result.formula = "(" + a.formula + ")" + sign + "(" + b.formula + ")";
  result.evaluate = [=](llvm::ArrayRef<int64_t> values) { return function(a.at(values), b.at(values)); };
  return result;
}

Count operator+(const Count &a, const Count &b) {
  return Count::combine(a, '+', b, [](int64_t x, int64_t y) { return x + y; });
}

Count operator*(const Count &a, const Count &b) {
  if (a.str() == "1" || b.str() == "1")
    return a.str() == "1" ? b : a;
  return Count::combine(a, '*', b, [](int64_t x, int64_t y) { return x * y; });
}

Count divideCeil(const Count &a, int64_t divisor) {
  if (divisor == 1)
    return a;
  return Count::combine(a, '/', divisor, [](int64_t x, int64_t y) { return llvm::divideCeilSigned(x, y); });
}

} // namespace allot::cuda
