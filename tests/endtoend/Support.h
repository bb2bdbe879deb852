#pragma once

#include "tests/support/Backend.h"
#include "tests/support/Errors.h"
#include "tools/selftest/Trial.h"

namespace allot::test {

/// Plans for GPUs are scheduled for overlap, so the CPU backend is tried on both kinds.
inline Cluster clusterOf(int deviceCount, bool describesGpus = false) {
  std::string count = std::to_string(deviceCount);
  Cluster cluster = must(
      parseCluster(describesGpus || backendUnderTest() != "cpu" ? count + "xv100:pcie3" : "cpu:" + count));
  for (DeviceModel &device : cluster.devices)
    device.ordinal = ordinalUnderTest(device.ordinal);
  return cluster;
}

} // namespace allot::test
