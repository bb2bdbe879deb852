#include "runtime/data/formats/ImageRows.h"

#include "ir/support/Files.h"
#include "runtime/data/formats/ImageTransform.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

namespace allot {
namespace {

/// `shape` starts with the rows. Where either end could be the channels, the first is.
std::optional<ImageLayout> layoutOf(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> channelCounts) {
  if (shape.size() < 3 || shape.size() > 4 || llvm::is_contained(shape.drop_front(), 0))
    return std::nullopt;
  if (shape.size() == 3)
    return ImageLayout{shape[1], shape[2], 1};
  if (llvm::is_contained(channelCounts, shape[1]))
    return ImageLayout{shape[2], shape[3], shape[1]};
  if (llvm::is_contained(channelCounts, shape[3]))
    return ImageLayout{shape[1], shape[2], shape[3], /*isChannelsLast=*/true};
  return std::nullopt;
}

std::optional<ImageLayout> storedLayoutOf(llvm::ArrayRef<int64_t> shape) {
  std::optional<ImageLayout> layout = layoutOf(shape, {1, 3});
  return layout ? layout : layoutOf(shape, {4});
}

llvm::Expected<ImageLayout> inputLayoutOf(const plan::Signature &input, const std::string &place) {
  std::optional<ImageLayout> layout = layoutOf(shapeAt(input, 1), {1, 3});
  if (!layout || !hasPlainRows(input))
    return userError(
        place, "these are images, but the model's input '" + input.name + "' is " + formatShape(input),
        "give the input a symbolic batch B, and the shape [B,C,H,W] or [B,H,W,C] with 1 or 3 channels");
  return *layout;
}

llvm::Error addTransformed(Dataset &dataset, const plan::Signature &input, const ImageOptions &options,
                           ImageLayout layout, int64_t count,
                           std::function<llvm::Expected<Image>(int64_t)> load) {
  layout.type = input.type;
  if (!options.mean.empty() && !isFloat(input.type))
    return userError("--normalize",
                     "the model's input '" + input.name + "' takes " + nameOf(input.type) + " values",
                     "leave the flag out; such an input gets pixels from 0 to 255");
  if (auto given = std::max(std::ssize(options.mean), std::ssize(options.deviation));
      given > 1 && given != layout.channels)
    return userError("--normalize",
                     llvm::formatv("it has numbers for {0} channels, but the model's input '{1}' has {2}",
                                   given, input.name, layout.channels),
                     "give one mean and one deviation, or one of each for every channel");
  return dataset.addRows(
      input, count,
      [=, load = std::move(load)](int64_t row, std::optional<uint64_t> key, uint8_t *result) -> llvm::Error {
        ALLOT_ASSIGN(Image image, load(row));
        // The same row of two inputs, such as an image and its mask, gets the same crop.
        if (key) {
          const uint64_t words[] = {*key, static_cast<uint64_t>(row)};
          key = llvm::xxh3_64bits({reinterpret_cast<const uint8_t *>(words), sizeof(words)});
        }
        transformImage(std::move(image), options, layout, key, result);
        return llvm::Error::success();
      });
}

llvm::Expected<Image> readImage(const StoredTensor &tensor, const ImageLayout &layout, int64_t row) {
  Image image{layout.height, layout.width, layout.channels};
  int64_t pixelCount = layout.height * layout.width, sizeBytes = pixelCount * layout.channels;
  std::vector<uint8_t> buffer;
  ALLOT_ASSIGN(llvm::ArrayRef<uint8_t> bytes, tensor.read(row * sizeBytes, sizeBytes, buffer));
  image.pixels = bytes;
  if (!layout.isChannelsLast && layout.channels > 1)
    for (int64_t at = 0; at < sizeBytes; ++at)
      image.pixels[at % pixelCount * layout.channels + at / pixelCount] = bytes[at];
  return image;
}

} // namespace

llvm::Error addImages(Dataset &dataset, const plan::Signature &input, const ImageOptions &options,
                      const std::shared_ptr<const ImageFolder> &folder) {
  ALLOT_ASSIGN(ImageLayout layout, inputLayoutOf(input, folder->path));
  return addTransformed(dataset, input, options, layout, std::ssize(folder->files),
                        [folder](int64_t row) -> llvm::Expected<Image> {
                          std::string path = folder->pathOf(row);
                          ALLOT_ASSIGN(Blob file, readFile(path, "image"));
                          return decodeImage(file.bytes(), path);
                        });
}

bool couldBeImages(const TensorFile &file, const std::string &name) {
  return file.typeOf(name) == StoredType::U8 && storedLayoutOf(file.shapes().at(name));
}

llvm::Error addImages(Dataset &dataset, const plan::Signature &input, const ImageOptions &options,
                      const TensorFile &file, const std::string &name) {
  ALLOT_ASSIGN(StoredTensor tensor, file.get(name, ElementType::U8));
  ImageLayout stored = *storedLayoutOf(tensor.shape), layout = stored;
  bool isFlattened = hasPlainRows(input) && input.shape.size() == 2 && stored.channels < 4 &&
                     input.shape[1] == stored.height * stored.width * stored.channels;
  if (!isFlattened) {
    ALLOT_ASSIGN(layout, inputLayoutOf(input, file.placeOf(name)));
  }
  // Unlike photographs, arrays are made for a model, so another size is more likely a mistake.
  bool isResized = options.shorterSide > 0 || options.height > 0;
  if (!isResized && (layout.height != stored.height || layout.width != stored.width))
    return userError(
        file.placeOf(name),
        llvm::formatv("its shape is {0}, but the model takes {1}, where B counts the rows",
                      formatShape(tensor.shape), formatShape(input)),
        llvm::formatv("add --resize {0}x{1}, or change the model's input", layout.height, layout.width));
  return addTransformed(dataset, input, options, layout, tensor.shape.front(),
                        [=](int64_t row) { return readImage(tensor, stored, row); });
}

} // namespace allot
