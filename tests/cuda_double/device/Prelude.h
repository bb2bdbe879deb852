#pragma once

#include <string_view>

namespace allot::test {

/// Makes declarations, and keeps their text for the prelude, so that both sides have one definition.
#define ALLOT_SHARE_WITH_KERNELS(...)                                                                        \
  __VA_ARGS__ inline constexpr std::string_view sharedDeclarations = #__VA_ARGS__;

// clang-format off
ALLOT_SHARE_WITH_KERNELS(
  struct HostIndex { unsigned x, y, z; };
  /// Where threads wait for each other. All but the first involve the lanes that a mask names in one warp.
  enum class HostMeeting { Barrier, WarpBarrier, Ballot, Shuffle };
  /// What the running thread sees of its GPU.
  struct HostGpu {
    HostIndex thread, block, blockSize, gridSize;
    /// Gives the ballot, or the `value` of the lane `source`.
    unsigned long long (*meet)(HostMeeting kind, int line, unsigned mask, unsigned long long value, int source);
    /// Ends the launch, and does not return.
    void (*fail)(const char *problem);
  };
)
// clang-format on

/// What follows `sharedDeclarations` to make CUDA source plain C++. It defines the `HostGpu` named `hostGpu`,
/// and puts shared variables in the section that the macro HOST_SHARED_SECTION names.
extern const std::string_view hostPrelude;

} // namespace allot::test
