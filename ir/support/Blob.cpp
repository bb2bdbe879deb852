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

size_t Blob::size() const { return state ? state->sizeBytes : 0; }

llvm::ArrayRef<uint8_t> Blob::bytes() const {
  if (!state)
    return {};
  if (state->fill)
    std::call_once(state->filled, [this] {
      state->storage.resize(state->sizeBytes);
      state->fill(state->storage);
      state->data = state->storage.data();
    });
  return {state->data, state->sizeBytes};
}

} // namespace allot
