#include "runtime/data/formats/Arrays.h"

#include "runtime/data/Safetensors.h"
#include "runtime/data/formats/ScratchFile.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Endian.h>

#define ZLIB_CONST
#include <zlib.h>

namespace allot {
namespace {

constexpr const char *formatKey = "allot.format";

/// A file may be several gzip streams end to end, as parallel compressors write.
llvm::Expected<StoredBytes> gunzip(const StoredBytes &packed, const std::string &path) {
  constexpr size_t pieceBytes = 1 << 18;
  constexpr int gzipWindow = MAX_WBITS + 16;
  z_stream stream{};
  if (inflateInit2(&stream, gzipWindow) != Z_OK)
    return internalError("zlib did not start");
  llvm::scope_exit end([&] { inflateEnd(&stream); });
  ScratchFile scratch(path);
  std::vector<uint8_t> input, output(pieceBytes);
  size_t taken = 0, written = 0;
  for (int status = Z_OK; status != Z_STREAM_END || stream.avail_in > 0 || taken < packed.data.size();) {
    if (stream.avail_in == 0) {
      ALLOT_ASSIGN(auto piece, packed.read(taken, std::min(pieceBytes, packed.data.size() - taken), input));
      stream.next_in = piece.data();
      stream.avail_in = piece.size();
      taken += piece.size();
    }
    if (status == Z_STREAM_END) {
      if (*stream.next_in == 0) // Padding, which gzip allows.
        break;
      inflateReset(&stream);
    }
    stream.next_out = output.data();
    stream.avail_out = output.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      return userError(
          path, llvm::Twine("the gzip data is damaged: ") + (stream.msg ? stream.msg : "it is cut short"),
          "copy or download it again");
    llvm::ArrayRef<uint8_t> unpacked = llvm::ArrayRef(output).drop_back(stream.avail_out);
    ALLOT_TRY(scratch.write(written, unpacked));
    written += unpacked.size();
  }
  return scratch.map();
}

/// Two zeros, a type, a rank, and then each extent in 32 bits.
std::optional<ArrayHeader> parseIdxHeader(llvm::ArrayRef<uint8_t> bytes) {
  static const std::map<uint8_t, StoredType> types = {{0x08, StoredType::U8},  {0x09, StoredType::I8},
                                                      {0x0B, StoredType::I16}, {0x0C, StoredType::I32},
                                                      {0x0D, StoredType::F32}, {0x0E, StoredType::F64}};
  if (bytes.size() < 4 || bytes[0] != 0 || bytes[1] != 0 || !types.contains(bytes[2]) || bytes[3] == 0)
    return std::nullopt;
  ArrayHeader header{.typeName = nameOf(types.at(bytes[2])).str(), .isBigEndian = true, .sizeBytes = 4};
  for (int axis = 0; axis < bytes[3]; ++axis, header.sizeBytes += 4)
    if (header.sizeBytes + 4 <= bytes.size())
      header.shape.push_back(llvm::support::endian::read32be(&bytes[header.sizeBytes]));
  return header;
}

/// Loads at once, so that a file cut short is reported as that and not by its shape.
llvm::Expected<TensorFile> oneArray(const ArrayHeader &header, const StoredBytes &bytes, Metadata metadata) {
  TensorFile file(bytes.file->path(), std::move(metadata));
  StoredBytes values;
  if (parseStoredType(header.typeName)) {
    ALLOT_ASSIGN(values, loadArray(header, bytes, file.path()));
  }
  file.add("", header.typeName, header.shape, [values] { return values; });
  return file;
}

} // namespace

llvm::Expected<TensorFile> openArrays(llvm::StringRef path) {
  ALLOT_ASSIGN(std::shared_ptr<const MappedFile> mapped, MappedFile::open(path, "data"));
  StoredBytes file{mapped->blob(), mapped};
  // A safetensors file starts with a length, which may spell another format's mark.
  llvm::StringRef bytes = llvm::toStringRef(file.data.bytes());
  if (!looksLikeSafetensors(bytes) && bytes.starts_with("\x1f\x8b")) {
    ALLOT_ASSIGN(file, gunzip(file, mapped->path()));
    bytes = llvm::toStringRef(file.data.bytes());
  }
  if (looksLikeSafetensors(bytes))
    return readSafetensors(file.file);
  if (bytes.starts_with("PK"))
    return readNpz(file.file);
  if (bytes.starts_with(npyMagic)) {
    ALLOT_ASSIGN(ArrayHeader header, parseNpyHeader(bytes, mapped->path()));
    return oneArray(header, file, {});
  }
  if (std::optional<ArrayHeader> header = parseIdxHeader(file.data.bytes()))
    return oneArray(*header, file, {{formatKey, "idx"}});
  return userError(
      path, "this is not a safetensors file, nor .npy, .npz or IDX",
      "save the tensors with safetensors' save_file or numpy.savez; for images, give their folder");
}

bool isIdx(const TensorFile &file) {
  return file.shapes().contains("") && file.metadata().contains(formatKey);
}

} // namespace allot
