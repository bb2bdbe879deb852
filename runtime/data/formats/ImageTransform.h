#pragma once

#include "ir/support/Scalar.h"
#include "runtime/data/formats/Image.h"
#include "runtime/data/formats/ImageOptions.h"

namespace allot {

/// One row of a model's input.
struct ImageLayout {
  int64_t height = 0, width = 0, channels = 0;
  bool isChannelsLast = false;
  /// Floats are scaled to 0..1 and normalised; integers keep 0..255.
  ElementType type = ElementType::F32;
};

/// Resizes, crops, flips and normalises an image into `result`. Without a `seed`, nothing is random.
void transformImage(Image image, const ImageOptions &options, const ImageLayout &layout,
                    std::optional<uint64_t> seed, uint8_t *result);

} // namespace allot
