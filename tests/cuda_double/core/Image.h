#pragma once

#include "tests/cuda_double/device/HostKernels.h"

#include <optional>

namespace allot::cuda_double {

/// What the double's NVRTC gives as a cubin or as PTX, and its runtime loads: text that no driver accepts.
struct Image {
  bool isPtx = false;
  int architecture = 0;
  std::string source;

  std::string encode() const;
  /// Nothing if the bytes are damaged, or not the double's.
  static std::optional<Image> decode(const char *bytes);
  bool runsOn(int deviceArchitecture) const;
};

/// Compiles each source once per process, and keeps it. Null if it fails. Call it without the machine's lock.
const test::HostKernels *compileForHost(const std::string &source, std::string &log);

} // namespace allot::cuda_double
