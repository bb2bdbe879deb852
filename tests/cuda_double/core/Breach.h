#pragma once

#include <sstream>
#include <string>

namespace allot::cuda_double {

inline constexpr const char *breachPrefix = "cuda-double: BREACH: ";
inline constexpr int breachExitStatus = 70;

/// Thrown when the caller breaks a contract.
struct Breach {
  std::string message;
};

/// Thrown to return a status that a correct program may meet, in the called library's own numbering.
struct Outcome {
  int status;
};

template <typename... Parts> std::string text(const Parts &...parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <typename... Parts> [[noreturn]] void breach(const Parts &...parts) { throw Breach{text(parts...)}; }

template <typename... Parts> void require(bool holds, const Parts &...parts) {
  if (!holds)
    breach(parts...);
}

/// The place of a result.
template <typename T> T &out(T *pointer) {
  require(pointer != nullptr, "a pointer argument is null");
  return *pointer;
}

/// Prints a breach, which fails the process at exit unless it is claimed. Needs the machine's lock.
void reportBreach(const std::string &message);
/// The latest that this thread reported.
const char *lastBreach();
std::string claimBreaches();
bool hasUnclaimedBreaches();

} // namespace allot::cuda_double
