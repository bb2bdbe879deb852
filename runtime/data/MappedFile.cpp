#include "runtime/data/MappedFile.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <unistd.h>

namespace allot {
namespace fs = llvm::sys::fs;

static llvm::Error readError(llvm::StringRef path, llvm::StringRef what, std::error_code code) {
  return userError(path, "cannot read the " + what + ": " + code.message(),
                   "give the path of a readable " + what + " file");
}

llvm::Expected<std::shared_ptr<const MappedFile>> MappedFile::open(llvm::StringRef path,
                                                                   llvm::StringRef what) {
  int descriptor = -1;
  if (std::error_code code = fs::openFileForRead(path, descriptor))
    return readError(path, what, code);
  return adopt(descriptor, path, what);
}

llvm::Expected<std::shared_ptr<const MappedFile>> MappedFile::adopt(int descriptor, llvm::StringRef path,
                                                                    llvm::StringRef what) {
  std::shared_ptr<MappedFile> file(new MappedFile(descriptor, path));
  auto mapped =
      llvm::MemoryBuffer::getOpenFile(descriptor, path, UINT64_MAX, /*RequiresNullTerminator=*/false);
  if (!mapped)
    return readError(path, what, mapped.getError());
  std::shared_ptr<llvm::MemoryBuffer> buffer = std::move(*mapped);
  file->contents = Blob::borrow(llvm::arrayRefFromStringRef(buffer->getBuffer()), buffer);
  file->seekable = lseek(descriptor, 0, SEEK_CUR) >= 0;
  return file;
}

MappedFile::~MappedFile() { close(descriptor); }

llvm::Expected<llvm::ArrayRef<uint8_t>> MappedFile::read(llvm::ArrayRef<uint8_t> part,
                                                         std::vector<uint8_t> &buffer) const {
  if (!seekable)
    return part;
  buffer.resize(std::max(buffer.size(), part.size()));
  off_t offset = part.data() - contents.bytes().data();
  for (size_t done = 0; done < part.size();) {
    ssize_t count = pread(descriptor, &buffer[done], part.size() - done, offset + done);
    if (count < 0 && errno == EINTR)
      continue;
    if (count <= 0)
      return userError(filePath,
                       count < 0 ? "cannot read: " + llvm::errnoAsErrorCode().message()
                                 : "the file was cut short while it was in use",
                       "leave the file as it is until the command ends");
    done += count;
  }
  return llvm::ArrayRef(buffer).take_front(part.size());
}

} // namespace allot
