#include "runtime/data/StoredType.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Format.h>
#include <llvm/Support/FormatVariadic.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace allot {
namespace {

constexpr std::array<llvm::StringLiteral, 13> names = {"F32",  "F64", "I32", "I64", "U8",  "BOOL", "F16",
                                                       "BF16", "I16", "I8",  "U16", "U32", "U64"};

// Each reader gives the value of the `Bits` of one stored element.
template <class T> struct Plain {
  using Bits = T;
  static T value(T bits) { return bits; }
};
struct Boolean {
  using Bits = uint8_t;
  static bool value(Bits bits) { return bits != 0; }
};
struct BrainFloat {
  using Bits = uint16_t;
  static float value(Bits bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
};
struct HalfFloat {
  using Bits = uint16_t;
  static float value(Bits bits) { return std::bit_cast<_Float16>(bits); }
};

template <class Visitor> auto withReader(StoredType type, Visitor visit) {
  switch (type) {
  case StoredType::F32:
    return visit(Plain<float>());
  case StoredType::F64:
    return visit(Plain<double>());
  case StoredType::I32:
    return visit(Plain<int32_t>());
  case StoredType::I64:
    return visit(Plain<int64_t>());
  case StoredType::U8:
    return visit(Plain<uint8_t>());
  case StoredType::Bool:
    return visit(Boolean());
  case StoredType::F16:
    return visit(HalfFloat());
  case StoredType::BF16:
    return visit(BrainFloat());
  case StoredType::I16:
    return visit(Plain<int16_t>());
  case StoredType::I8:
    return visit(Plain<int8_t>());
  case StoredType::U16:
    return visit(Plain<uint16_t>());
  case StoredType::U32:
    return visit(Plain<uint32_t>());
  case StoredType::U64:
    return visit(Plain<uint64_t>());
  }
  llvm_unreachable("every type has a reader");
}

/// The upper half of a float. It is made only from values that it holds exactly.
struct StoredBrainFloat {
  StoredBrainFloat() = default;
  template <class Number>
  explicit StoredBrainFloat(Number value) : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator long double() const { return BrainFloat::value(bits); }

  uint16_t bits = 0;
};

template <class Visitor> auto withNativeType(ElementType type, Visitor visit) {
  switch (type) {
  case ElementType::F32:
    return visit(float());
  case ElementType::F64:
    return visit(double());
  case ElementType::I32:
    return visit(int32_t());
  case ElementType::I64:
    return visit(int64_t());
  case ElementType::U8:
    return visit(uint8_t());
  case ElementType::Bool:
    return visit(bool());
  case ElementType::BF16:
    return visit(StoredBrainFloat());
  case ElementType::F16:
    return visit(_Float16());
  }
  llvm_unreachable("unknown type");
}

template <class Reader> auto load(const uint8_t *address) {
  typename Reader::Bits bits;
  std::memcpy(&bits, address, sizeof(bits));
  return Reader::value(bits);
}

/// A `long double` holds every stored value exactly.
template <class Number> bool holds(long double value) {
  if constexpr (std::is_integral_v<Number>)
    return value >= std::numeric_limits<Number>::min() && value <= std::numeric_limits<Number>::max() &&
           value == std::trunc(value);
  else
    return std::isnan(value) || static_cast<long double>(static_cast<Number>(value)) == value;
}

} // namespace

StoredType storedTypeOf(ElementType type) {
  static_assert(static_cast<int>(StoredType::Bool) == static_cast<int>(ElementType::Bool),
                "the lists start alike");
  if (isHalf(type))
    return type == ElementType::BF16 ? StoredType::BF16 : StoredType::F16;
  return static_cast<StoredType>(type);
}

int64_t sizeInBytes(StoredType type) {
  return withReader(type, []<class Reader>(Reader) -> int64_t { return sizeof(typename Reader::Bits); });
}

llvm::StringRef nameOf(StoredType type) { return names[static_cast<int>(type)]; }

std::optional<StoredType> parseStoredType(llvm::StringRef name) {
  const auto *found = llvm::find(names, name);
  if (found == names.end())
    return std::nullopt;
  return static_cast<StoredType>(found - names.begin());
}

std::string storedTypeNames() { return llvm::join(names, ", "); }

std::optional<std::string> findUnconvertible(StoredType from, llvm::ArrayRef<uint8_t> bytes, ElementType to) {
  if ((isFloat(to) && !isHalf(to)) || from == storedTypeOf(to))
    return std::nullopt;
  auto fits = withNativeType(to, []<class To>(To) { return &holds<To>; });
  return withReader(from, [&]<class Reader>(Reader) -> std::optional<std::string> {
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(typename Reader::Bits)) {
      auto value = load<Reader>(&bytes[offset]);
      if (fits(value))
        continue;
      if constexpr (std::is_floating_point_v<decltype(value)>)
        return llvm::formatv("{0}", llvm::format("%.9g", static_cast<double>(value))).str();
      return std::to_string(value);
    }
    return std::nullopt;
  });
}

uint8_t *convertElements(StoredType from, llvm::ArrayRef<uint8_t> bytes, ElementType to, uint8_t *result) {
  // A stored Bool may be any byte, and must become 0 or 1.
  if (from == storedTypeOf(to) && to != ElementType::Bool)
    return llvm::copy(bytes, result);
  withReader(from, [&]<class Reader>(Reader) {
    withNativeType(to, [&]<class To>(To) {
      for (size_t offset = 0; offset < bytes.size(); offset += sizeof(typename Reader::Bits)) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an I8 is a number.
        auto value = static_cast<To>(load<Reader>(&bytes[offset]));
        std::memcpy(result, &value, sizeof(value));
        result += sizeof(value);
      }
    });
  });
  return result;
}

} // namespace allot
