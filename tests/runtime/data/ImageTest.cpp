#include "runtime/data/formats/ImageTransform.h"
#include "tests/support/Errors.h"

#include <gmock/gmock.h>
#include <jpeglib.h>

#include <cstdio>
#include <numeric>
#include <set>

namespace allot {
namespace {
using test::messageOf;
using test::must;
using testing::HasSubstr;

constexpr int side = 64;

/// The left half has `colour`, and the right half is noise, which makes the file long enough to damage.
std::vector<uint8_t> jpegOf(std::vector<uint8_t> colour, J_COLOR_SPACE space, J_COLOR_SPACE stored,
                            bool isProgressive = false) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  std::vector<uint8_t> bytes(1 << 16), row(side * colour.size());
  uint8_t *start = bytes.data();
  unsigned long size = bytes.size();
  jpeg_mem_dest(&info, &start, &size);
  info.image_width = info.image_height = side;
  info.input_components = static_cast<int>(colour.size());
  info.in_color_space = space;
  jpeg_set_defaults(&info);
  jpeg_set_colorspace(&info, stored);
  jpeg_set_quality(&info, 100, TRUE);
  if (isProgressive)
    jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  for (size_t y = 0; y < side; ++y) {
    for (size_t at = 0; at < row.size(); ++at)
      row[at] = at < row.size() / 2 ? colour[at % colour.size()] : at * y * 37;
    JSAMPROW pointer = row.data();
    jpeg_write_scanlines(&info, &pointer, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  bytes.resize(size);
  return bytes;
}

void expectColour(llvm::ArrayRef<uint8_t> file, const std::vector<double> &colour) {
  Image image = must(decodeImage(file, "a.jpg"));
  ASSERT_EQ(image.pixels.size(), side * side * colour.size());
  EXPECT_THAT(std::vector<double>(image.pixels.begin(), image.pixels.begin() + image.channels),
              testing::Pointwise(testing::DoubleNear(1.5), colour));
}

TEST(Jpeg, DecodesEachColourSpace) {
  expectColour(jpegOf({90}, JCS_GRAYSCALE, JCS_GRAYSCALE), {90});
  expectColour(jpegOf({200, 100, 50}, JCS_RGB, JCS_YCbCr), {200, 100, 50});
  expectColour(jpegOf({200, 100, 50}, JCS_RGB, JCS_YCbCr, /*isProgressive=*/true), {200, 100, 50});
  expectColour(jpegOf({200, 100, 50, 204}, JCS_CMYK, JCS_CMYK), {160, 80, 40});
  expectColour(jpegOf({200, 100, 50, 204}, JCS_CMYK, JCS_YCCK), {160, 80, 40});
}

TEST(Jpeg, RefusesMissingPixelsButNotStrayBytes) {
  std::vector<uint8_t> file = jpegOf({90}, JCS_GRAYSCALE, JCS_GRAYSCALE);
  EXPECT_THAT(messageOf(decodeImage(llvm::ArrayRef(file).drop_back(200), "a.jpg")),
              HasSubstr("a.jpg: cannot decode the image: Premature end of JPEG file"));
  EXPECT_THAT(messageOf(decodeImage({}, "a.jpg")), HasSubstr("the file is empty"));
  constexpr size_t afterFirstSegment = 20;
  file.insert(file.begin() + afterFirstSegment, {1, 2, 3});
  expectColour(file, {90});

  const uint8_t frameMarker[] = {0xFF, 0xC0};
  std::fill_n(std::ranges::search(file, frameMarker).begin() + 5, 4, 0xF0);
  EXPECT_THAT(messageOf(decodeImage(file, "a.jpg")), HasSubstr("more than 268 million pixels"));
}

TEST(Image, BecomesGreyByBrightness) {
  Image image{1, 2, 3, {255, 0, 0, 10, 10, 10}};
  convertChannels(image, 1);
  EXPECT_THAT(image.pixels, testing::ElementsAre(76, 10));
}

/// What 100 seeds make of one row of the pixels 1, 2, 3...
std::set<std::vector<uint8_t>> outcomesOf(const ImageOptions &options, int64_t from, int64_t to) {
  Image image{1, from, 1, std::vector<uint8_t>(from)};
  std::iota(image.pixels.begin(), image.pixels.end(), 1);
  std::set<std::vector<uint8_t>> outcomes;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::vector<uint8_t> result(to);
    transformImage(image, options, {1, to, 1, false, ElementType::U8}, seed, result.data());
    outcomes.insert(result);
  }
  return outcomes;
}

TEST(ImageTransform, RandomCropsAndFlipsReachEveryPosition) {
  using Outcomes = std::set<std::vector<uint8_t>>;
  EXPECT_EQ(outcomesOf({.flip = true}, 4, 2), (Outcomes{{2, 3}, {3, 2}}));
  EXPECT_EQ(outcomesOf({.crop = ImageOptions::Random}, 4, 2), (Outcomes{{1, 2}, {2, 3}, {3, 4}}));
  EXPECT_EQ(outcomesOf({.shorterSide = 1, .crop = ImageOptions::Random}, 2, 3),
            (Outcomes{{1, 2, 0}, {0, 1, 2}}));
  // No part of so thin an image has the usual shape, so its middle is taken.
  EXPECT_EQ(outcomesOf({.crop = ImageOptions::RandomResized}, 101, 2), (Outcomes{{51, 51}}));
}

} // namespace
} // namespace allot
