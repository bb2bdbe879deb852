#pragma once

#include "tests/support/Errors.h"
#include "tools/selftest/Trial.h"

#include <cstdlib>

namespace allot::test {

/// These tests run on the backend that ALLOT_TEST_BACKEND names, by default the CPU's.
inline std::string backendUnderTest() {
  const char *name = std::getenv("ALLOT_TEST_BACKEND");
  return name ? name : "cpu";
}

/// Plans for GPUs are scheduled for overlap, so the CPU backend is tried on both kinds.
inline Cluster clusterOf(int deviceCount, bool describesGpus = false) {
  std::string count = std::to_string(deviceCount);
  return must(
      parseCluster(describesGpus || backendUnderTest() != "cpu" ? count + "xv100:pcie3" : "cpu:" + count));
}

/// The environment variable `name`, for a longer search.
inline int countFromEnvironment(const char *name, int usual) {
  const char *text = std::getenv(name);
  return text ? std::stoi(text) : usual;
}

} // namespace allot::test
