#include "tests/cuda_double/core/Breach.h"

#include <cstdio>
#include <utility>

namespace allot::cuda_double {

static thread_local char latest[512];

/// Never destroyed, since static destructors may call CUDA.
static std::string &unclaimed() {
  static auto *lines = new std::string;
  return *lines;
}

void reportBreach(const std::string &message) {
  std::fprintf(stderr, "%s%s\n", breachPrefix, message.c_str());
  std::snprintf(latest, sizeof latest, "%s", message.c_str());
  unclaimed() += message + "\n";
}

const char *lastBreach() { return latest; }

std::string claimBreaches() { return std::exchange(unclaimed(), {}); }

bool hasUnclaimedBreaches() { return !unclaimed().empty(); }

} // namespace allot::cuda_double
