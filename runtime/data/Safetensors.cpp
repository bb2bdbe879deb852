#include "runtime/data/Safetensors.h"

#include "ir/support/Files.h"
#include "ir/support/JsonNesting.h"
#include "runtime/data/OpenFile.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/EndianStream.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Path.h>

namespace allot {
namespace {

constexpr size_t lengthBytes = 8;
constexpr llvm::StringLiteral metadataKey = "__metadata__";
constexpr llvm::StringLiteral saveAgain = "save the tensors again with safetensors' save_file";

struct Description {
  std::string type;
  std::vector<int64_t> shape, offsets;
};

llvm::Expected<std::string> readHeader(const StoredBytes &bytes, llvm::StringRef path) {
  ALLOT_ASSIGN(std::string start, bytes.readStart(lengthBytes + 1));
  if (start.size() <= lengthBytes || start.back() != '{')
    return userError(path, "this is not a safetensors file", "save the tensors with safetensors' save_file");
  uint64_t length = llvm::support::endian::read64le(start.data());
  if (length > bytes.size() - lengthBytes)
    return userError(path, "the file is cut short, inside its header", "copy or save it again");
  return bytes.slice(lengthBytes, length).readStart(length);
}

llvm::Expected<llvm::json::Value> parseHeader(llvm::StringRef text, llvm::StringRef path) {
  if (nestsTooDeeply(text, /*deepest=*/16))
    return userError(path, "the header is damaged: it nests too deeply", saveAgain);
  llvm::Expected<llvm::json::Value> header = llvm::json::parse(text);
  if (!header)
    return userError(path, "the header is damaged: " + llvm::toString(header.takeError()), saveAgain);
  return header;
}

llvm::Expected<Description> describe(const llvm::json::Value &entry, int64_t availableBytes,
                                     const llvm::Twine &place) {
  Description tensor;
  llvm::json::Path::Root root;
  llvm::json::ObjectMapper fields(entry, root);
  auto isNegative = [](int64_t value) { return value < 0; };
  if (!fields || !fields.map("dtype", tensor.type) || !fields.map("shape", tensor.shape) ||
      !fields.map("data_offsets", tensor.offsets) || tensor.offsets.size() != 2 ||
      llvm::any_of(tensor.shape, isNegative) || tensor.offsets[0] < 0 ||
      tensor.offsets[1] < tensor.offsets[0])
    return userError(place, "its entry lacks a valid dtype, shape or data_offsets", saveAgain);
  if (tensor.offsets[1] > availableBytes)
    return userError(place, "the file is cut short, before this tensor's end", "copy or save it again");
  int64_t sizeBytes = tensor.offsets[1] - tensor.offsets[0];
  if (auto type = parseStoredType(tensor.type);
      type && byteCount(tensor.shape, sizeInBytes(*type)) != sizeBytes)
    return userError(
        place, llvm::formatv("{0}{1} cannot be {2} bytes", tensor.type, formatShape(tensor.shape), sizeBytes),
        saveAgain);
  return tensor;
}

std::string validText(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

} // namespace

llvm::Expected<TensorFile> TensorFile::open(llvm::StringRef path, llvm::StringRef what) {
  ALLOT_ASSIGN(std::shared_ptr<const OpenFile> file, OpenFile::open(path, what, looksLikeSafetensors));
  ALLOT_ASSIGN(StoredBytes bytes, file->mappedBytes());
  return readSafetensors(bytes, file->path());
}

bool looksLikeSafetensors(llvm::StringRef bytes) {
  return bytes.size() > lengthBytes && bytes[lengthBytes] == '{' &&
         llvm::support::endian::read64le(bytes.data()) <= UINT32_MAX;
}

llvm::Expected<TensorFile> readSafetensors(const StoredBytes &bytes, const std::string &path) {
  ALLOT_ASSIGN(std::string text, readHeader(bytes, path));
  ALLOT_ASSIGN(llvm::json::Value header, parseHeader(text, path));
  size_t start = lengthBytes + text.size();

  std::map<std::string, const llvm::json::Value *> entries;
  for (const auto &[name, entry] : *header.getAsObject())
    if (llvm::StringRef(name) != metadataKey)
      entries[name.str()] = &entry;

  Metadata metadata;
  if (const llvm::json::Object *notes = header.getAsObject()->getObject(metadataKey))
    for (const auto &[key, value] : *notes)
      metadata[key.str()] = value.getAsString().value_or("");

  TensorFile file(path, std::move(metadata));
  for (const auto &[name, entry] : entries) {
    ALLOT_ASSIGN(Description tensor, describe(*entry, bytes.size() - start, file.placeOf(name)));
    StoredBytes data = bytes.slice(start + tensor.offsets[0], tensor.offsets[1] - tensor.offsets[0]);
    file.add(name, tensor.type, tensor.shape, [data] { return data; });
  }
  return file;
}

bool namesAnotherFormat(llvm::StringRef path) {
  static constexpr llvm::StringLiteral suffixes[] = {
      ".arrow", ".bmp",  ".bz2", ".csv",     ".feather", ".gguf",   ".gif",   ".gz",  ".h5",   ".hdf5",
      ".html",  ".jpeg", ".jpg", ".joblib",  ".json",    ".jsonl",  ".keras", ".mat", ".npy",  ".npz",
      ".ods",   ".onnx", ".pb",  ".parquet", ".pbtxt",   ".pickle", ".pkl",   ".png", ".pt",   ".pt2",
      ".pth",   ".tar",  ".tif", ".tflite",  ".tiff",    ".tsv",    ".txt",   ".wav", ".webp", ".xls",
      ".xlsx",  ".xml",  ".xz",  ".yaml",    ".yml",     ".zip",    ".zst"};
  return llvm::is_contained(suffixes, llvm::sys::path::extension(path).lower());
}

llvm::Error checkSafetensorsName(llvm::StringRef path) {
  if (!namesAnotherFormat(path))
    return llvm::Error::success();
  return userError(path,
                   "this is written as safetensors, which the suffix " + llvm::sys::path::extension(path) +
                       " would hide",
                   "end the name in .safetensors; Python reads it with safetensors' load_file");
}

llvm::Error writeSafetensors(const TensorMap &tensors, llvm::StringRef path, const Metadata &metadata) {
  ALLOT_ASSIGN(StagedFile file, stageSafetensors(tensors, path, metadata));
  return file.commit();
}

llvm::Expected<StagedFile> stageSafetensors(const TensorMap &tensors, llvm::StringRef path,
                                            const Metadata &metadata) {
  // With the widest elements first, and the header padded, every tensor is aligned.
  auto ordered = llvm::to_vector(llvm::make_pointer_range(tensors));
  llvm::stable_sort(ordered, [](const auto *a, const auto *b) {
    return sizeInBytes(a->second.type) > sizeInBytes(b->second.type);
  });

  llvm::json::Object entries;
  size_t offset = 0;
  for (const auto &[name, tensor] : llvm::make_pointee_range(ordered)) {
    if (name == metadataKey || !llvm::json::isUTF8(name))
      return userError(path + ": tensor '" + name + "'", "safetensors does not allow this name",
                       "rename it in the model");
    entries[name] = llvm::json::Object{{"dtype", nameOf(storedTypeOf(tensor.type))},
                                       {"shape", llvm::json::Array(tensor.shape)},
                                       {"data_offsets", {offset, offset + tensor.data.size()}}};
    offset += tensor.data.size();
  }
  if (!metadata.empty()) {
    llvm::json::Object notes;
    for (const auto &[key, value] : metadata)
      notes[validText(key)] = validText(value);
    entries[metadataKey] = std::move(notes);
  }
  std::string header = llvm::formatv("{0}", llvm::json::Value(std::move(entries)));
  header.resize(llvm::alignTo(header.size(), lengthBytes), ' ');

  return StagedFile::write(path, [&](llvm::raw_ostream &stream) -> llvm::Error {
    llvm::support::endian::write<uint64_t>(stream, header.size(), llvm::endianness::little);
    stream << header;
    for (const auto *entry : ordered) {
      ALLOT_ASSIGN(Blob data, entry->second.data.load());
      stream << llvm::toStringRef(data.bytes());
    }
    return llvm::Error::success();
  });
}

} // namespace allot
