#include "runtime/data/formats/Arrays.h"
#include "runtime/data/formats/ScratchFile.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <zip.h>

namespace allot {
namespace {

llvm::Error zipError(const std::string &place, zip_error_t *error) {
  return userError(place, llvm::Twine("the archive is damaged or cut short: ") + zip_error_strerror(error),
                   "copy it again, or save it with numpy.savez");
}

class Archive {
public:
  static llvm::Expected<std::shared_ptr<Archive>> open(const std::shared_ptr<const MappedFile> &mapped) {
    auto archive = std::make_shared<Archive>();
    archive->whole = {mapped->blob(), mapped};
    zip_error_t error;
    zip_error_init(&error);
    llvm::scope_exit release([&] { zip_error_fini(&error); });
    zip_source_t *source = zip_source_function_create(serve, archive.get(), &error);
    if (source)
      archive->zip.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    if (archive->zip)
      return archive;
    zip_source_free(source);
    return zipError(mapped->path(), &error);
  }

  int64_t memberCount() const { return zip_get_num_entries(zip.get(), 0); }
  llvm::StringRef nameOf(int64_t member) const { return zip_get_name(zip.get(), member, 0); }

  /// Gives `take` a member's bytes, a piece at a time, until it returns false. The checksum is tested at the
  /// end.
  llvm::Error read(int64_t member, const std::string &place,
                   llvm::function_ref<llvm::Expected<bool>(llvm::ArrayRef<uint8_t>)> take) {
    std::unique_ptr<zip_file_t, int (*)(zip_file_t *)> file(zip_fopen_index(zip.get(), member, 0),
                                                            zip_fclose);
    if (!file)
      return zipError(place, zip_get_error(zip.get()));
    std::vector<uint8_t> piece(1 << 16);
    for (bool wantsMore = true; wantsMore;) {
      zip_int64_t count = zip_fread(file.get(), piece.data(), piece.size());
      if (count < 0)
        return zipError(place, zip_file_get_error(file.get()));
      if (count == 0)
        break;
      ALLOT_ASSIGN(wantsMore, take(llvm::ArrayRef(piece).take_front(count)));
    }
    return llvm::Error::success();
  }

  /// In place if the member is not compressed.
  llvm::Expected<StoredBytes> contents(int64_t member, const std::string &place) {
    zip_stat_t status;
    bool isPlain = zip_stat_index(zip.get(), member, 0, &status) == 0 && status.comp_method == ZIP_CM_STORE &&
                   status.encryption_method == ZIP_EM_NONE;
    std::optional<size_t> start;
    ScratchFile scratch(place);
    size_t written = 0;
    ALLOT_TRY(read(member, place, [&](llvm::ArrayRef<uint8_t> piece) -> llvm::Expected<bool> {
      // libzip does not say where a member starts, but it has just read this piece from there.
      if (isPlain && written == 0 && position >= piece.size()) {
        llvm::ArrayRef<uint8_t> rest = whole.data.bytes().drop_front(position - piece.size());
        if (rest.size() >= status.size && rest.take_front(piece.size()) == piece) {
          start = position - piece.size();
          return false;
        }
      }
      ALLOT_TRY(scratch.write(written, piece));
      written += piece.size();
      return true;
    }));
    if (start)
      return StoredBytes{whole.data.slice(*start, status.size), whole.file};
    return scratch.map();
  }

private:
  /// Lets libzip read `whole`.
  static zip_int64_t serve(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    auto &self = *static_cast<Archive *>(state);
    size_t sizeBytes = self.whole.data.size();
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
      self.position = 0;
      return 0;
    case ZIP_SOURCE_STAT: {
      auto *status = static_cast<zip_stat_t *>(data);
      status->size = sizeBytes;
      status->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(self.position);
    case ZIP_SOURCE_SEEK: {
      zip_int64_t target = zip_source_seek_compute_offset(self.position, sizeBytes, data, length, nullptr);
      if (target >= 0)
        self.position = target;
      return target < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_READ: {
      auto piece = llvm::expectedToOptional(
          self.whole.read(self.position, std::min<size_t>(length, sizeBytes - self.position), self.buffer));
      if (!piece)
        return -1;
      llvm::copy(*piece, static_cast<uint8_t *>(data));
      self.position += piece->size();
      return std::ssize(*piece);
    }
    case ZIP_SOURCE_ERROR: {
      zip_error_t error{.zip_err = ZIP_ER_EOF};
      return zip_error_to_data(&error, data, length);
    }
    default:
      return 0;
    }
  }

  StoredBytes whole;
  size_t position = 0;
  std::vector<uint8_t> buffer;
  std::unique_ptr<zip_t, void (*)(zip_t *)> zip{nullptr, zip_discard};
};

} // namespace

llvm::Expected<TensorFile> readNpz(const std::shared_ptr<const MappedFile> &mapped) {
  ALLOT_ASSIGN(std::shared_ptr<Archive> archive, Archive::open(mapped));
  TensorFile file(mapped->path());
  for (int64_t member = 0; member < archive->memberCount(); ++member) {
    llvm::StringRef name = archive->nameOf(member);
    if (!name.consume_back(".npy") || name.starts_with("__MACOSX/"))
      continue;
    std::string place = file.placeOf(name), start;
    ALLOT_TRY(archive->read(member, place, [&](llvm::ArrayRef<uint8_t> piece) {
      start = llvm::toStringRef(piece);
      return false;
    }));
    ALLOT_ASSIGN(ArrayHeader header, parseNpyHeader(start, place));
    file.add(name.str(), header.typeName, header.shape, [=]() -> llvm::Expected<StoredBytes> {
      ALLOT_ASSIGN(StoredBytes contents, archive->contents(member, place));
      return loadArray(header, contents, place);
    });
  }
  if (file.shapes().empty())
    return userError(
        file.path(), "this zip archive holds no .npy array",
        "unzip a folder of images first; save what torch.save wrote with safetensors' save_file");
  return file;
}

} // namespace allot
