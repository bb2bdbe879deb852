#include "ir/support/Blob.h"

#include <mutex>

namespace allot {

struct Blob::State {
  size_t sizeBytes = 0;
  const uint8_t *data = nullptr;
  std::shared_ptr<const void> owner;
  std::vector<uint8_t> storage;
  std::function<void(llvm::MutableArrayRef<uint8_t>)> fill;
  std::once_flag filled;
  std::function<llvm::Expected<Blob>()> loader;
  Blob mapping;
  /// Devices that load one tensor at the same time share it.
  std::mutex loading;
  std::weak_ptr<State> loaded;
};

Blob Blob::copyOf(const void *data, size_t sizeBytes) {
  const auto *begin = static_cast<const uint8_t *>(data);
  auto storage = std::make_shared<std::vector<uint8_t>>(begin, begin + sizeBytes);
  return borrow(*storage, storage);
}

Blob Blob::borrow(llvm::ArrayRef<uint8_t> bytes, std::shared_ptr<const void> owner) {
  Blob blob;
  blob.state = std::make_shared<State>();
  blob.state->sizeBytes = bytes.size();
  blob.state->data = bytes.data();
  blob.state->owner = std::move(owner);
  return blob;
}

Blob Blob::lazy(size_t sizeBytes, std::function<void(llvm::MutableArrayRef<uint8_t>)> fill) {
  Blob blob;
  blob.state = std::make_shared<State>();
  blob.state->sizeBytes = sizeBytes;
  blob.state->fill = std::move(fill);
  return blob;
}

Blob Blob::stored(size_t sizeBytes, std::function<llvm::Expected<Blob>()> loader, const Blob &mapping) {
  Blob blob;
  blob.state = std::make_shared<State>();
  blob.state->sizeBytes = sizeBytes;
  blob.state->loader = std::move(loader);
  blob.state->mapping = mapping;
  return blob;
}

llvm::Expected<Blob> Blob::load() const {
  if (!state || !(state->loader || state->fill))
    return *this;
  std::scoped_lock lock(state->loading);
  Blob blob;
  blob.state = state->loaded.lock();
  if (blob.state)
    return blob;
  if (!state->loader)
    blob = lazy(state->sizeBytes, state->fill);
  else if (llvm::Error failure = state->loader().moveInto(blob))
    return failure;
  state->loaded = blob.state;
  return blob;
}

size_t Blob::size() const { return state ? state->sizeBytes : 0; }

llvm::ArrayRef<uint8_t> Blob::bytes() const {
  if (!state)
    return {};
  if (state->loader) {
    assert(state->mapping.size() == state->sizeBytes && "load the blob first");
    return state->mapping.bytes();
  }
  if (state->fill)
    std::call_once(state->filled, [this] {
      state->storage.resize(state->sizeBytes);
      state->fill(state->storage);
      state->data = state->storage.data();
    });
  return {state->data, state->sizeBytes};
}

} // namespace allot
