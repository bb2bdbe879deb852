#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/Support/Error.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace allot {

/// Immutable bytes that are cheap to copy and safe to share between threads.
class Blob {
public:
  Blob() = default;
  static Blob copyOf(const void *data, size_t sizeBytes);
  template <class T> static Blob copyOf(const std::vector<T> &values) {
    return copyOf(values.data(), values.size() * sizeof(T));
  }
  /// Refers to bytes, such as part of a mapped file, that `owner` keeps alive. They may be unaligned.
  static Blob borrow(llvm::ArrayRef<uint8_t> bytes, std::shared_ptr<const void> owner);
  /// Calls `fill` when the bytes are first needed, so that planning never pays for weights.
  static Blob lazy(size_t sizeBytes, std::function<void(llvm::MutableArrayRef<uint8_t>)> fill);
  /// Bytes that `load` fetches with `loader`, such as from a file or a device. `bytes` gives those of
  /// `mapping`, and is not to be called if that is empty.
  static Blob stored(size_t sizeBytes, std::function<llvm::Expected<Blob>()> loader,
                     const Blob &mapping = {});

  /// The same bytes, in memory for only as long as the result lives. A model that is larger than the host's
  /// memory can so pass through it one tensor at a time.
  llvm::Expected<Blob> load() const;

  size_t size() const;
  bool empty() const { return size() == 0; }
  /// Valid while any copy of this blob lives.
  llvm::ArrayRef<uint8_t> bytes() const;
  /// A part of this blob that keeps the whole alive.
  Blob slice(size_t offset, size_t sizeBytes) const {
    return borrow(bytes().slice(offset, sizeBytes), state);
  }

  friend bool operator==(const Blob &a, const Blob &b) {
    return a.state == b.state || a.bytes() == b.bytes();
  }

private:
  struct State;
  std::shared_ptr<State> state;
};

} // namespace allot
