#include "ir/support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

namespace allot {
namespace fs = llvm::sys::fs;

static llvm::Error writeError(llvm::StringRef path, std::error_code code) {
  return userError(path, "cannot write: " + code.message(),
                   "name a file in a folder that exists, is writable and has free space");
}

/// Creates the file that is to replace `target`, with its owner and mode. `fs::TempFile` would install signal
/// handlers for the whole process, which the library must not do, and which would delete a checkpoint that is
/// being written when SIGTERM arrives.
static std::error_code createBeside(const std::string &target, int &descriptor, std::string &created) {
  struct stat old{};
  bool replaces = stat(target.c_str(), &old) == 0;
  if (replaces && S_ISDIR(old.st_mode))
    return std::make_error_code(std::errc::is_a_directory);
  if (replaces ? access(target.c_str(), W_OK) != 0 : errno != ENOENT)
    return llvm::errnoAsErrorCode();
  // The model's '%' signs are expanded, so the user's path stays out of it.
  llvm::SmallString<16> suffix;
  fs::createUniquePath(".%%%%%%.part", suffix, /*MakeAbsolute=*/false);
  created = (target + suffix).str();
  std::error_code code =
      fs::openFileForWrite(created, descriptor, fs::CD_CreateNew, fs::OF_None, replaces ? 0600 : 0666);
  if (code || !replaces)
    return code;
  // Only root may give a file away. A group that cannot be kept does not pass its rights to another.
  bool keepsGroup =
      fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, -1, old.st_gid) == 0;
  mode_t groupAsOthers = (old.st_mode & 0707) | (old.st_mode & 07) << 3;
  fchmod(descriptor, keepsGroup ? old.st_mode & 0777 : groupAsOthers);
  return {};
}

static std::error_code writeAndClose(int descriptor, bool syncs,
                                     llvm::function_ref<void(llvm::raw_ostream &)> write) {
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  write(stream);
  stream.flush();
  std::error_code code = syncs && fsync(descriptor) != 0 ? llvm::errnoAsErrorCode() : std::error_code();
  stream.close();
  if (stream.has_error())
    code = stream.error();
  stream.clear_error();
  return code;
}

std::string followLinks(llvm::StringRef path) {
  constexpr int mostLinks = 40;
  std::filesystem::path target = path.str();
  std::error_code code;
  for (int count = 0; count < mostLinks && std::filesystem::is_symlink(target, code); ++count)
    target = target.parent_path() / std::filesystem::read_symlink(target, code);
  return target;
}

bool isStream(llvm::StringRef path) {
  // A link in /proc may lead to an open file that no longer has a name.
  return fs::exists(path) && !fs::is_directory(path) && !fs::is_regular_file(followLinks(path));
}

llvm::Expected<Blob> readFile(llvm::StringRef path, llvm::StringRef what) {
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return userError(path, "cannot read the " + what + ": " + file.getError().message(),
                     "give the path of a readable " + what + " file");
  std::shared_ptr<llvm::MemoryBuffer> buffer = std::move(*file);
  return Blob::borrow({reinterpret_cast<const uint8_t *>(buffer->getBufferStart()), buffer->getBufferSize()},
                      buffer);
}

llvm::Expected<std::string> readTextFile(llvm::StringRef path, llvm::StringRef what) {
  ALLOT_ASSIGN(Blob file, readFile(path, what));
  llvm::StringRef text(reinterpret_cast<const char *>(file.bytes().data()), file.size());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return userError(path, "the " + what + " is saved as UTF-16", "save it as UTF-8");
  text.consume_front("\xEF\xBB\xBF");
  std::string lines = text.str();
  for (size_t at = 0; (at = lines.find('\r', at)) != std::string::npos; ++at)
    if (lines[at + 1] != '\n')
      lines[at] = '\n';
  return lines;
}

llvm::Expected<StagedFile> StagedFile::write(llvm::StringRef path,
                                             llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write) {
  bool inPlace = isStream(path);
  int descriptor = -1;
  std::string partial;
  std::error_code code = inPlace ? fs::openFileForWrite(path, descriptor, fs::CD_OpenExisting)
                                 : createBeside(followLinks(path), descriptor, partial);
  if (code)
    return writeError(path, code);
  StagedFile file(path.str());
  file.partial = partial;

  llvm::Error failure = llvm::Error::success();
  code = writeAndClose(descriptor, !inPlace, [&](llvm::raw_ostream &stream) {
    failure = llvm::joinErrors(std::move(failure), write(stream));
  });
  if (failure)
    return failure;
  if (code)
    return writeError(path, code);
  return file;
}

StagedFile::~StagedFile() {
  if (!partial.empty())
    unlink(partial.c_str());
}

llvm::Error StagedFile::commitAs(llvm::StringRef other) {
  if (std::error_code code = partial.empty() ? std::error_code() : fs::rename(partial, followLinks(other)))
    return writeError(other, code);
  partial.clear();
  return llvm::Error::success();
}

llvm::Error writeFileAtomically(llvm::StringRef path,
                                llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write) {
  ALLOT_ASSIGN(StagedFile file, StagedFile::write(path, write));
  return file.commit();
}

llvm::Error checkWritable(llvm::StringRef path) {
  if (isStream(path))
    return llvm::Error::success();
  int descriptor = -1;
  std::string partial;
  if (std::error_code code = createBeside(followLinks(path), descriptor, partial))
    return writeError(path, code);
  close(descriptor);
  unlink(partial.c_str());
  return llvm::Error::success();
}

void removePartialFiles(llvm::StringRef path) {
  std::string target = followLinks(path);
  llvm::StringRef folder = llvm::sys::path::parent_path(target);
  std::error_code code;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, code), end; entry != end && !code;
       entry.increment(code)) {
    llvm::StringRef name = llvm::sys::path::filename(entry->path());
    if (name.consume_front(llvm::sys::path::filename(target)) && name.consume_front(".") &&
        name.consume_back(".part") && name.size() == 6 && llvm::all_of(name, llvm::isHexDigit))
      unlink(entry->path().c_str());
  }
}

std::string unusedPath(llvm::StringRef stem, llvm::StringRef suffix) {
  std::string path = (stem + suffix).str();
  for (int number = 2; fs::exists(path); ++number)
    path = (stem + "." + llvm::Twine(number) + suffix).str();
  return path;
}

} // namespace allot
