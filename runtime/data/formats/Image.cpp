#include "runtime/data/formats/Image.h"

#include <llvm/ADT/StringExtras.h>

#include <csetjmp>
#include <cstdio>

// jpeglib.h needs FILE, and jerror.h numbers its messages wrongly unless it follows jpeglib.h.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>

// Both libraries report errors by longjmp, so each `decode` holds nothing that has a destructor.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
namespace allot {
namespace {

/// A damaged header can claim any size.
constexpr int64_t maxPixels = int64_t{1} << 28;
constexpr const char *tooLarge = "it claims more than 268 million pixels";

class JpegDecoder {
public:
  JpegDecoder() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = fail;
    errors.emit_message = [](j_common_ptr common, int level) {
      // After these libjpeg makes up pixels. Its other warnings are about harmless stray bytes.
      int code = common->err->msg_code;
      if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                        code == JWRN_MUST_RESYNC))
        fail(common);
    };
  }
  JpegDecoder(const JpegDecoder &) = delete;
  JpegDecoder &operator=(const JpegDecoder &) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info); }

  /// Returns the problem, or null.
  const char *decode(llvm::ArrayRef<uint8_t> bytes, Image &image) {
    if (setjmp(onFailure))
      return message;
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, bytes.data(), bytes.size());
    jpeg_read_header(&info, TRUE);
    if (int64_t{info.image_height} * info.image_width > maxPixels)
      return tooLarge;
    jpeg_start_decompress(&info);
    image.height = info.output_height;
    image.width = info.output_width;
    image.channels = info.output_components;
    image.pixels.resize(image.height * image.width * image.channels);
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = &image.pixels[info.output_scanline * image.width * image.channels];
      jpeg_read_scanlines(&info, &row, 1);
    }
    if (info.out_color_space == JCS_CMYK)
      applyBlack(image);
    return nullptr;
  }

private:
  [[noreturn]] static void fail(j_common_ptr common) {
    auto *self = static_cast<JpegDecoder *>(common->client_data);
    common->err->format_message(common, self->message);
    std::longjmp(self->onFailure, 1);
  }

  /// CMYK files hold each ink inverted, so the first three are red, green and blue before black darkens them.
  static void applyBlack(Image &image) {
    for (size_t at = 0; at < image.pixels.size(); at += 4)
      for (size_t ink = 0; ink < 3; ++ink)
        image.pixels[at + ink] = (image.pixels[at + ink] * image.pixels[at + 3] + 127) / 255;
  }

  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  std::jmp_buf onFailure{};
  char message[JMSG_LENGTH_MAX] = {};
};

class PngDecoder {
public:
  PngDecoder()
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info(png_create_info_struct(png)) {}
  PngDecoder(const PngDecoder &) = delete;
  PngDecoder &operator=(const PngDecoder &) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  /// Returns the problem, or null.
  const char *decode(llvm::ArrayRef<uint8_t> bytes, Image &image) {
    if (!info)
      return "libpng did not start";
    unread = bytes;
    if (setjmp(png_jmpbuf(png)))
      return message.c_str();
    png_set_read_fn(png, this, read);
    png_read_info(png, info);
    image.height = png_get_image_height(png, info);
    image.width = png_get_image_width(png, info);
    if (image.height * image.width > maxPixels)
      return tooLarge;
    png_set_expand(png);
    png_set_scale_16(png);
    int passCount = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    image.channels = png_get_channels(png, info);
    image.pixels.resize(image.height * image.width * image.channels);
    for (int64_t row = 0; row < passCount * image.height; ++row)
      png_read_row(png, &image.pixels[row % image.height * image.width * image.channels], nullptr);
    return nullptr;
  }

private:
  [[noreturn]] static void fail(png_structp png, png_const_charp text) {
    static_cast<PngDecoder *>(png_get_error_ptr(png))->message = text;
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep result, size_t count) {
    llvm::ArrayRef<uint8_t> &unread = static_cast<PngDecoder *>(png_get_io_ptr(png))->unread;
    if (count > unread.size())
      png_error(png, "the file is cut short");
    llvm::copy(unread.take_front(count), result);
    unread = unread.drop_front(count);
  }

  std::string message;
  llvm::ArrayRef<uint8_t> unread;
  png_structp png;
  png_infop info;
};

template <class Decoder> std::string decodeWith(llvm::ArrayRef<uint8_t> bytes, Image &image) {
  Decoder decoder;
  const char *problem = decoder.decode(bytes, image);
  return problem ? problem : "";
}

} // namespace

llvm::Expected<Image> decodeImage(llvm::ArrayRef<uint8_t> bytes, llvm::StringRef path) {
  Image image;
  std::string problem = bytes.empty() ? "the file is empty" : "it is neither JPEG nor PNG";
  if (llvm::toStringRef(bytes).starts_with("\xFF\xD8"))
    problem = decodeWith<JpegDecoder>(bytes, image);
  else if (llvm::toStringRef(bytes).starts_with("\x89PNG"))
    problem = decodeWith<PngDecoder>(bytes, image);
  if (problem.empty() && image.channels > 4)
    problem = "it has more than four channels";
  if (!problem.empty())
    return userError(path, "cannot decode the image: " + problem,
                     "replace the file with a good copy, or remove it");
  convertChannels(image, image.channels < 3 ? 1 : 3);
  return image;
}

void convertChannels(Image &image, int64_t channels) {
  if (image.channels == channels)
    return;
  std::vector<uint8_t> result(image.height * image.width * channels);
  const uint8_t *pixel = image.pixels.data();
  for (size_t at = 0; at < result.size(); at += channels, pixel += image.channels) {
    if (image.channels < 3)
      std::fill_n(&result[at], channels, pixel[0]);
    else if (channels == 3)
      std::copy_n(pixel, 3, &result[at]);
    else
      result[at] = (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000; // ITU-R BT.601.
  }
  image.channels = channels;
  image.pixels = std::move(result);
}

} // namespace allot
// NOLINTEND(modernize-avoid-setjmp-longjmp)
