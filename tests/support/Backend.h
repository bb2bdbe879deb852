#pragma once

#include <cstdlib>
#include <string>

// Tests of numbers run on any backend, as the environment says.
namespace allot::test {

/// The backend that ALLOT_TEST_BACKEND names, by default the CPU's.
inline std::string backendUnderTest() {
  const char *name = std::getenv("ALLOT_TEST_BACKEND");
  return name ? name : "cpu";
}

/// The environment variable `name`, for a longer search.
inline int countFromEnvironment(const char *name, int usual) {
  const char *text = std::getenv(name);
  return text ? std::stoi(text) : usual;
}

/// With ALLOT_TEST_GPUS, the devices of a plan share that many GPUs.
inline int ordinalUnderTest(int device) {
  return device % countFromEnvironment("ALLOT_TEST_GPUS", device + 1);
}

} // namespace allot::test
