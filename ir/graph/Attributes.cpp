#include "ir/graph/Attributes.h"

#include <array>

namespace allot {

Literal Literal::of(const Scalar &scalar) {
  std::array<uint8_t, sizeof(double)> bytes{};
  scalar.store(bytes.data());
  return {scalar.type, Blob::copyOf(bytes.data(), sizeInBytes(scalar.type))};
}

Attributes &Attributes::set(llvm::StringRef name, Attribute value) {
  auto place = llvm::partition_point(sorted, [&](const Entry &entry) { return entry.first < name; });
  if (place != sorted.end() && place->first == name)
    place->second = std::move(value);
  else
    sorted.emplace(place, name.str(), std::move(value));
  return *this;
}

const Attribute *Attributes::find(llvm::StringRef name) const {
  for (const Entry &entry : sorted)
    if (entry.first == name)
      return &entry.second;
  return nullptr;
}

Extent Attributes::extent(llvm::StringRef name) const {
  const auto *value = std::get_if<Extent>(find(name));
  return value ? *value : Extent(0);
}

double Attributes::real(llvm::StringRef name) const {
  const auto *value = std::get_if<double>(find(name));
  return value ? *value : 0;
}

llvm::ArrayRef<int64_t> Attributes::ints(llvm::StringRef name) const {
  const auto *value = std::get_if<Ints>(find(name));
  return value ? llvm::ArrayRef<int64_t>(*value) : llvm::ArrayRef<int64_t>();
}

llvm::StringRef Attributes::text(llvm::StringRef name) const {
  const auto *value = std::get_if<std::string>(find(name));
  return value ? llvm::StringRef(*value) : llvm::StringRef();
}

llvm::hash_code Attributes::hash() const {
  llvm::hash_code hash = 0;
  for (const auto &[name, value] : sorted) {
    if (const auto *extent = std::get_if<Extent>(&value))
      hash = llvm::hash_combine(hash, extent->scale);
    else if (const auto *list = std::get_if<Ints>(&value))
      hash = llvm::hash_combine(hash, llvm::ArrayRef<int64_t>(*list));
    else if (const auto *text = std::get_if<std::string>(&value))
      hash = llvm::hash_combine(hash, *text);
    else if (const auto *literal = std::get_if<Literal>(&value))
      // Hashing a large constant would read it, which planning avoids.
      hash =
          llvm::hash_combine(hash, literal->data.size(),
                             literal->data.size() <= 64 ? literal->data.bytes() : llvm::ArrayRef<uint8_t>());
  }
  return hash;
}

} // namespace allot
