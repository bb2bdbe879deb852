#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace allot::test {

/// An `extern "C" __global__` function, compiled for the host. It is valid while its `HostKernels` lives.
class HostEntry {
public:
  struct Parameter {
    size_t sizeBytes = 0;
    bool isPointer = false;
    /// Whether it points to something that is not `const`.
    bool isWritable = false;
  };
  /// x, y and z.
  using Dimensions = std::array<uint32_t, 3>;

  virtual ~HostEntry() = default;

  virtual const std::vector<Parameter> &parameters() const = 0;
  /// Runs the whole grid on the calling thread. `arguments` points to each argument, as for
  /// `cudaLaunchKernel`. `seed` picks the order of the blocks, and of a block's threads between barriers.
  /// Returns what the launch did that CUDA forbids, or nothing if all went well: a grid or block that is
  /// empty or too large, a barrier or shuffle that a named thread never reaches, or a misaligned vector
  /// access. Thread-safe.
  [[nodiscard]] virtual std::string launch(Dimensions grid, Dimensions block, void **arguments,
                                           uint64_t seed) const = 0;
};

/// CUDA source, compiled for the host by the build's own C++ compiler. It may use the part of CUDA that the
/// emitter does. Shared objects are cached by content, in the build folder.
class HostKernels {
public:
  /// Gives null if it fails, with the compiler's messages in `log`. Thread-safe.
  static std::unique_ptr<HostKernels> compile(std::string_view source, std::string &log);
  virtual ~HostKernels() = default;

  /// Null if there is no such entry.
  virtual const HostEntry *find(std::string_view name) const = 0;
};

} // namespace allot::test
