#include "ir/support/Routine.h"

namespace allot {

Routine convolutionRoutine(int64_t channels, llvm::ArrayRef<int64_t> filter, llvm::ArrayRef<int64_t> strides,
                           llvm::ArrayRef<int64_t> dilations) {
  // With fewer channels, transforming the tiles costs more than the multiplications that it saves.
  constexpr int64_t fewestWinogradChannels = 32, mostNarrowChannels = 4;
  if (filter[1] == 1 && channels > 1)
    return Routine::Depthwise;
  if (filter[1] <= mostNarrowChannels)
    return Routine::Narrow;
  auto areOnes = [](llvm::ArrayRef<int64_t> values) { return values == llvm::ArrayRef<int64_t>{1, 1}; };
  bool fitsTiles =
      areOnes(strides) && areOnes(dilations) && filter[2] == filter[3] && (filter[2] == 3 || filter[2] == 5);
  return fitsTiles && channels == filter[1] && std::min(filter[0], filter[1]) >= fewestWinogradChannels
             ? Routine::Winograd
             : Routine::Convolution;
}

} // namespace allot
