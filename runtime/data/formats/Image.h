#pragma once

#include "ir/support/Error.h"

#include <llvm/ADT/ArrayRef.h>

#include <vector>

namespace allot {

/// Rows from the top, each pixel's channels together: grey, or red, green and blue.
struct Image {
  int64_t height = 0, width = 0, channels = 0;
  std::vector<uint8_t> pixels;
};

/// Decodes JPEG or PNG, going by the content, as Pillow's `convert` would: alpha is dropped, CMYK becomes
/// RGB, and colour profiles and EXIF orientation are ignored. `path` is for messages.
llvm::Expected<Image> decodeImage(llvm::ArrayRef<uint8_t> bytes, llvm::StringRef path);

/// Converts between 1 and 3 channels. Of 2 or 4, the last is alpha.
void convertChannels(Image &image, int64_t channels);

} // namespace allot
