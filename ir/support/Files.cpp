#include "ir/support/Files.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <unistd.h>

namespace allot {
namespace fs = llvm::sys::fs;

static llvm::Error writeError(llvm::StringRef path, std::error_code code) {
  return userError(path, "cannot write: " + code.message(),
                   "name a file in a folder that exists, is writable and has free space");
}

/// Devices and pipes, such as /dev/stdout, must be written in place: a rename would replace them.
static bool isSpecialFile(llvm::StringRef path) {
  return fs::exists(path) && !fs::is_regular_file(path) && !fs::is_directory(path);
}

static std::error_code createBeside(llvm::StringRef path, int &descriptor,
                                    llvm::SmallVectorImpl<char> &created) {
  if (fs::is_directory(path))
    return std::make_error_code(std::errc::is_a_directory);
  // The model's '%' signs are expanded, so the user's path stays out of it.
  llvm::SmallString<16> suffix;
  fs::createUniquePath(".%%%%%%.part", suffix, /*MakeAbsolute=*/false);
  (path + suffix).toVector(created);
  return fs::openFileForWrite(created, descriptor, fs::CD_CreateNew);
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

llvm::Error writeFileAtomically(llvm::StringRef path,
                                llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write) {
  bool inPlace = isSpecialFile(path);
  int descriptor = -1;
  llvm::SmallString<128> partial;
  std::error_code code = inPlace ? fs::openFileForWrite(path, descriptor, fs::CD_OpenExisting)
                                 : createBeside(path, descriptor, partial);
  if (code)
    return writeError(path, code);

  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  llvm::Error failure = write(stream);
  stream.flush();
  if (!inPlace && fsync(descriptor) != 0)
    code = llvm::errnoAsErrorCode();
  stream.close();
  if (stream.has_error())
    code = stream.error();
  stream.clear_error();

  bool failed = static_cast<bool>(failure);
  if (!inPlace && !failed && !code)
    code = fs::rename(partial, path);
  if (!inPlace && (failed || code))
    unlink(partial.c_str());
  if (failed || !code)
    return failure;
  return writeError(path, code);
}

llvm::Error checkWritable(llvm::StringRef path) {
  if (isSpecialFile(path))
    return llvm::Error::success();
  int descriptor = -1;
  llvm::SmallString<128> partial;
  if (std::error_code code = createBeside(path, descriptor, partial))
    return writeError(path, code);
  close(descriptor);
  unlink(partial.c_str());
  return llvm::Error::success();
}

} // namespace allot
