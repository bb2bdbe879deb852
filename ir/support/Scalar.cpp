#include "ir/support/Scalar.h"

#include "ir/support/Bfloat.h"

#include <llvm/Support/ErrorHandling.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace allot {
namespace {

constexpr std::array<llvm::StringLiteral, elementTypeCount> typeNames = {"f32", "f64",  "i32",  "i64",
                                                                         "u8",  "bool", "bf16", "f16"};
constexpr std::array<llvm::StringLiteral, reduceKindCount> reduceNames = {"sum", "product", "max",
                                                                          "min", "argmax",  "argmin"};
constexpr std::array<llvm::StringLiteral, scalarOpCount> opNames = {
    "neg",  "abs",   "sign",    "exp",        "log", "sqrt", "tanh", "erf", "sin",         "cos",    "floor",
    "ceil", "round", "sigmoid", "log1p",      "add", "sub",  "mul",  "div", "rem",         "pow",    "max",
    "min",  "equal", "less",    "less_equal", "not", "and",  "or",   "xor", "shift_right", "select", "cast"};

template <class Enum, size_t Count>
std::optional<Enum> findName(const std::array<llvm::StringLiteral, Count> &names, llvm::StringRef name) {
  auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

/// Calls `visit` with a zero of the C++ type that stores `type`, which is not BF16.
template <class Visitor> auto withStorageType(ElementType type, Visitor visit) {
  switch (type) {
  case ElementType::F32:
    return visit(float{});
  case ElementType::F64:
    return visit(double{});
  case ElementType::I32:
    return visit(int32_t{});
  case ElementType::I64:
    return visit(int64_t{});
  case ElementType::U8:
  case ElementType::Bool:
    return visit(uint8_t{});
  case ElementType::F16:
    return visit(_Float16{});
  case ElementType::BF16:
    break;
  }
  llvm_unreachable("unknown element type");
}

} // namespace

int64_t sizeInBytes(ElementType type) {
  if (type == ElementType::BF16)
    return sizeof(Bfloat);
  return withStorageType(type, [](auto zero) { return static_cast<int64_t>(sizeof(zero)); });
}

llvm::StringRef nameOf(ElementType type) { return typeNames[static_cast<size_t>(type)]; }
llvm::StringRef nameOf(ScalarOp op) { return opNames[static_cast<size_t>(op)]; }
llvm::StringRef nameOf(ReduceKind kind) { return reduceNames[static_cast<size_t>(kind)]; }

std::optional<ElementType> parseElementType(llvm::StringRef name) {
  return findName<ElementType>(typeNames, name);
}
std::optional<ReduceKind> parseReduceKind(llvm::StringRef name) {
  return findName<ReduceKind>(reduceNames, name);
}

int arityOf(ScalarOp op) {
  if (op == ScalarOp::Select)
    return 3;
  return op < ScalarOp::Add || op == ScalarOp::Not || op == ScalarOp::Cast ? 1 : 2;
}

bool accepts(ScalarOp op, ElementType type) {
  if (op == ScalarOp::Select || op == ScalarOp::Cast)
    return true;
  if (isHalf(type))
    return false;
  if (op == ScalarOp::Equal)
    return true;
  if ((op >= ScalarOp::Exp && op <= ScalarOp::Log1p) || op == ScalarOp::Pow)
    return isFloat(type);
  if (op >= ScalarOp::Not && op <= ScalarOp::Xor)
    return !isFloat(type);
  return type != ElementType::Bool && (op != ScalarOp::ShiftRight || !isFloat(type));
}

Scalar Scalar::fromReal(ElementType type, double value) {
  if (type == ElementType::BF16)
    return {.type = type, .real = static_cast<float>(Bfloat(static_cast<float>(value)))};
  if (type == ElementType::F16)
    return {.type = type, .real = static_cast<_Float16>(value)};
  if (isFloat(type))
    return {.type = type, .real = type == ElementType::F32 ? static_cast<float>(value) : value};
  if (type == ElementType::Bool)
    return {.type = type, .integer = value != 0};
  int64_t integer = withStorageType(type, [&](auto zero) -> int64_t {
    using Limits =
        std::numeric_limits<std::conditional_t<std::is_integral_v<decltype(zero)>, decltype(zero), int>>;
    if (value >= static_cast<double>(Limits::max()))
      return Limits::max();
    if (value <= static_cast<double>(Limits::min()))
      return Limits::min();
    return std::isnan(value) ? 0 : static_cast<int64_t>(value);
  });
  return {.type = type, .integer = integer};
}

Scalar Scalar::fromInteger(ElementType type, int64_t value) {
  if (isHalf(type))
    return fromReal(type, static_cast<double>(value));
  if (type == ElementType::Bool)
    return {.type = type, .integer = value != 0};
  return withStorageType(type, [&](auto zero) {
    auto converted = static_cast<decltype(zero)>(value);
    return load(type, &converted);
  });
}

Scalar Scalar::identity(ReduceKind kind, ElementType type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (kind == ReduceKind::Sum || kind == ReduceKind::Product)
    return fromInteger(type, kind == ReduceKind::Product);
  return fromReal(type, kind == ReduceKind::Max || kind == ReduceKind::ArgMax ? -infinity : infinity);
}

Scalar Scalar::load(ElementType type, const void *address) {
  if (type == ElementType::BF16) {
    Bfloat value;
    std::memcpy(&value.bits, address, sizeof(value));
    return {.type = type, .real = static_cast<float>(value)};
  }
  return withStorageType(type, [&](auto value) {
    std::memcpy(&value, address, sizeof(value));
    if constexpr (std::is_integral_v<decltype(value)>)
      return Scalar{.type = type, .integer = type == ElementType::Bool ? value != 0 : value};
    else
      return Scalar{.type = type, .real = value};
  });
}

void Scalar::store(void *address) const {
  if (type == ElementType::BF16) {
    Bfloat value(static_cast<float>(real));
    std::memcpy(address, &value, sizeof(value));
    return;
  }
  withStorageType(type, [&](auto value) {
    value = isFloat(type) ? static_cast<decltype(value)>(real) : static_cast<decltype(value)>(integer);
    std::memcpy(address, &value, sizeof(value));
  });
}

} // namespace allot
