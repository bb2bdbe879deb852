#pragma once

#include <llvm/Support/Error.h>

#include <stdexcept>

namespace allot::test {

/// Empty on success.
inline std::string messageOf(llvm::Error error) { return llvm::toString(std::move(error)); }
template <class T> std::string messageOf(llvm::Expected<T> result) { return messageOf(result.takeError()); }

/// Ends the test, with the message, if there is an error.
inline void must(llvm::Error error) {
  if (error)
    throw std::runtime_error(messageOf(std::move(error)));
}

template <class T> T must(llvm::Expected<T> result) {
  must(result.takeError());
  return std::forward<T>(*result);
}

} // namespace allot::test
