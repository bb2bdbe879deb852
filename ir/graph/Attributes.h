#pragma once

#include "ir/graph/Type.h"
#include "ir/support/Blob.h"

#include <variant>

namespace allot {

/// A flat list of constant elements.
struct Literal {
  ElementType type = ElementType::F32;
  Blob data;

  static Literal of(const Scalar &scalar);
  int64_t count() const { return static_cast<int64_t>(data.size()) / sizeInBytes(type); }
  Scalar at(int64_t index) const {
    return Scalar::load(type, data.bytes().data() + index * sizeInBytes(type));
  }
  friend bool operator==(const Literal &, const Literal &) = default;
};

/// An integer is a static `Extent`.
using Attribute = std::variant<Extent, double, Ints, std::string, Literal>;
/// What an op asks of an attribute. All but `Integer` are the alternatives of `Attribute`, in order.
enum class AttributeKind : uint8_t { Extent, Real, Ints, Text, Literal, Integer };

/// A node's named constants, sorted by name. Reading an absent one gives zero, or nothing.
class Attributes {
public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes &set(llvm::StringRef name, Attribute value);
  Attributes &setInteger(llvm::StringRef name, int64_t value) { return set(name, Extent(value)); }
  Attributes &setInts(llvm::StringRef name, llvm::ArrayRef<int64_t> values) {
    return set(name, Ints(values));
  }
  Attributes &setText(llvm::StringRef name, llvm::StringRef value) { return set(name, value.str()); }

  const Attribute *find(llvm::StringRef name) const;
  bool has(llvm::StringRef name) const { return find(name) != nullptr; }
  Extent extent(llvm::StringRef name) const;
  int64_t integer(llvm::StringRef name) const { return extent(name).scale; }
  double real(llvm::StringRef name) const;
  llvm::ArrayRef<int64_t> ints(llvm::StringRef name) const;
  llvm::StringRef text(llvm::StringRef name) const;
  /// The attribute must be present.
  const Literal &literal(llvm::StringRef name) const { return std::get<Literal>(*find(name)); }

  llvm::ArrayRef<Entry> entries() const { return sorted; }
  llvm::hash_code hash() const;
  friend bool operator==(const Attributes &, const Attributes &) = default;

private:
  std::vector<Entry> sorted;
};

} // namespace allot
