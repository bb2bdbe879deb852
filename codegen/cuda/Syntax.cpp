#include "codegen/cuda/Syntax.h"

#include "codegen/cuda/Source.h"

#include <llvm/Support/Format.h>

#include <bit>
#include <cmath>

namespace allot::cuda {
namespace {

using enum ScalarOp;
using enum ElementType;
using plan::Instruction;

/// The C operator, for the ops that have one.
const char *symbolOf(ScalarOp op) {
  static constexpr std::pair<ScalarOp, const char *> symbols[] = {
      {Add, "+"},  {Sub, "-"},        {Mul, "*"}, {Div, "/"}, {Rem, "%"}, {Equal, "=="},
      {Less, "<"}, {LessEqual, "<="}, {And, "&"}, {Or, "|"},  {Xor, "^"}};
  return llvm::find_if(symbols, [&](const auto &entry) { return entry.first == op; })->second;
}

/// The C function for doubles, for the ops that have one.
const char *functionOf(ScalarOp op) {
  static constexpr std::pair<ScalarOp, const char *> functions[] = {
      {Abs, "fabs"},   {Exp, "exp"},     {Log, "log"},  {Sqrt, "sqrt"},   {Tanh, "tanh"},
      {Erf, "erf"},    {Sin, "sin"},     {Cos, "cos"},  {Floor, "floor"}, {Ceil, "ceil"},
      {Round, "rint"}, {Log1p, "log1p"}, {Rem, "fmod"}, {Pow, "pow"}};
  return llvm::find_if(functions, [&](const auto &entry) { return entry.first == op; })->second;
}

std::string realLiteral(Scalar value) {
  if (!std::isfinite(value.real))
    return value.type == F32
               ? text("__int_as_float({0})", std::bit_cast<int32_t>(static_cast<float>(value.real)))
               : text("__longlong_as_double({0}LL)", std::bit_cast<int64_t>(value.real));
  std::string digits;
  llvm::raw_string_ostream(digits) << llvm::format(value.type == F32 ? "%.9g" : "%.17g", value.real);
  // The process's locale may write the decimal point as a comma.
  llvm::replace(digits, ',', '.');
  if (digits.find_first_of(".e") == std::string::npos)
    digits += ".0";
  return value.type == F32 ? digits + "f" : digits;
}

/// The compiler may fuse a plain product into a sum in one stage and not in another. Then x·s - max(x·s) is
/// not 0 at the maximum, and a softmax of large values overflows. These products are never fused.
std::string roundedProduct(ElementType type, const std::string &a, const std::string &b) {
  return text("__{0}mul_rn({1}, {2})", type == F32 ? "f" : "d", a, b);
}

std::string appliedToReals(const plan::Kernel &kernel, const Instruction &apply, const std::string &a,
                           const std::string &b) {
  const char *suffix = apply.type == F32 ? "f" : "";
  auto isWidened = [&](int id) {
    const Instruction &cast = kernel.instructions[id];
    return cast.kind == Instruction::Apply && cast.op == Cast &&
           kernel.instructions[cast.arguments[0]].type == F32;
  };
  const Instruction &last = kernel.instructions[apply.arguments.back()];
  switch (apply.op) {
  case Neg:
    return "-" + a;
  case Sigmoid:
    return text("1 / (1 + exp{0}(-{1}))", suffix, a);
  case Mul:
    // A product of widened floats is exact, so fusing it changes nothing.
    return llvm::all_of(apply.arguments, isWidened) ? a + " * " + b : roundedProduct(apply.type, a, b);
  case Add:
  case Sub:
  case Div:
    return text("{0} {1} {2}", a, symbolOf(apply.op), b);
  case Pow:
    if (last.kind == Instruction::Constant && llvm::is_contained({1.0, 2.0, 3.0}, last.constant.real)) {
      std::string power = a;
      for (int factors = 1; factors < last.constant.real; ++factors)
        power = roundedProduct(apply.type, power, a);
      return power;
    }
    [[fallthrough]];
  default:
    return text("{0}{1}({2})", functionOf(apply.op), suffix, arityOf(apply.op) == 1 ? a : a + ", " + b);
  }
}

/// Signed overflow is undefined in C++, so what may wrap is done on unsigned numbers.
std::string appliedToIntegers(const AccessAnalysis &analysis, int id, const std::string &a,
                              const std::string &b) {
  const Instruction &apply = analysis.kernel.instructions[id];
  const char *wrapping = apply.type == I64 ? "u64" : "u32";
  plan::ValueRange left = analysis.rangeOf(apply.arguments.front());
  plan::ValueRange right = analysis.rangeOf(apply.arguments.back());
  switch (apply.op) {
  case Neg:
    return text("0 - ({0}){1}", wrapping, a);
  case Abs:
    return text("{1} > 0 ? ({0}){1} : 0 - ({0}){1}", wrapping, a);
  case Not:
    return (apply.type == Bool ? "!" : "~") + a;
  case ShiftRight:
    return text("({0}){1} >> ({2} & {3})", wrapping, a, b, (8 * sizeInBytes(apply.type)) - 1);
  case Div:
  case Rem:
    if (right.lowest <= 0)
      return text("{0}Of<{1}>({2}, {3})", apply.op == Div ? "quotient" : "remainder", storedType(apply.type),
                  a, b);
    if (left.lowest >= 0 && isNarrow(left) && isNarrow(right))
      return text("(u32){0} {1} {2}", a, symbolOf(apply.op), b);
    break;
  case Add:
  case Sub:
  case Mul:
    if (!isNarrow(analysis.rangeOf(id)))
      return text("({0}){1} {2} ({0}){3}", wrapping, a, symbolOf(apply.op), b);
    break;
  default:
    break;
  }
  return text("{0} {1} {2}", a, symbolOf(apply.op), b);
}

std::string converted(ElementType from, ElementType to, llvm::StringRef toName, const std::string &value) {
  if (from == F16)
    return text("widenedHalf({0})", value);
  if (to == BF16 || from == BF16)
    return text("{0}({1})", to == BF16 ? "narrowed" : "widened", value);
  if (to == Bool)
    return value + " != 0";
  if (isFloat(from) && !isFloat(to))
    return text("saturated<{0}>({1}, {2}, {3})", toName, value,
                literal(Scalar::identity(ReduceKind::Max, to)),
                literal(Scalar::identity(ReduceKind::Min, to)));
  return text("({0}){1}", toName, value);
}

} // namespace

llvm::StringRef storedType(ElementType type) {
  static constexpr std::array<llvm::StringRef, elementTypeCount> names = {"float", "double", "int", "i64",
                                                                          "u8",    "u8",     "u16", "u16"};
  return names[static_cast<int>(type)];
}

std::string vectorType(ElementType type, int width) {
  static constexpr std::array<const char *, elementTypeCount> names = {
      "float", "double", "int", "longlong", "uchar", "uchar", "ushort", "ushort"};
  return names[static_cast<int>(type)] + std::to_string(width);
}

llvm::StringRef valueType(const AccessAnalysis &analysis, int id) {
  ElementType type = analysis.kernel.instructions[id].type;
  if (type == Bool)
    return "bool";
  return storedType(type == I64 && isNarrow(analysis.rangeOf(id)) ? I32 : type);
}

std::string literal(Scalar value) {
  if (value.type == Bool)
    return value.integer != 0 ? "true" : "false";
  if (uint16_t bits = 0; isHalf(value.type)) {
    value.store(&bits);
    return text("(u16){0}", bits);
  }
  if (value.integer == INT64_MIN || value.integer == INT32_MIN)
    return text("({0} - 1)", value.integer + 1);
  std::string digits = isFloat(value.type) ? realLiteral(value) : std::to_string(value.integer);
  return digits[0] == '-' ? "(" + digits + ")" : digits;
}

std::string applied(const AccessAnalysis &analysis, int id, llvm::ArrayRef<std::string> arguments) {
  const Instruction &apply = analysis.kernel.instructions[id];
  const std::string &a = arguments.front();
  const std::string &b = arguments.back();
  if (isComparison(apply.op))
    return text("{0} {1} {2}", a, symbolOf(apply.op), b);
  switch (apply.op) {
  case Select:
    return text("{0} ? {1} : {2}", a, arguments[1], b);
  case Cast:
    return converted(analysis.kernel.instructions[apply.arguments[0]].type, apply.type,
                     valueType(analysis, id), a);
  case Sign:
    return text("{0} > 0 ? 1 : {0} == 0 || {0} != {0} ? 0 : -1", a);
  case Max:
  case Min:
    return text(isFloat(apply.type) ? "{1} {2} {0} || {1} != {1} ? {1} : {0}" : "{1} {2} {0} ? {1} : {0}", a,
                b, apply.op == Max ? ">" : "<");
  default:
    return isFloat(apply.type) ? appliedToReals(analysis.kernel, apply, a, b)
                               : appliedToIntegers(analysis, id, a, b);
  }
}

} // namespace allot::cuda
