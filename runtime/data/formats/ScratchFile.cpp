#include "runtime/data/formats/ScratchFile.h"

#include <fcntl.h>
#include <unistd.h>

namespace allot {

/// /tmp is often in memory, so it is the last choice.
static std::string scratchFolder() {
  if (const char *chosen = getenv("TMPDIR"); chosen && *chosen)
    return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

ScratchFile::ScratchFile(std::string place) : place(std::move(place)), folder(scratchFolder()) {
  std::string path = folder + "/allot-XXXXXX";
  descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0)
    failure = llvm::errnoAsErrorCode();
  else
    unlink(path.c_str());
}

ScratchFile::~ScratchFile() {
  if (descriptor >= 0)
    close(descriptor);
}

llvm::Error ScratchFile::write(size_t offset, llvm::ArrayRef<uint8_t> bytes) {
  for (size_t done = 0; !failure && done < bytes.size();) {
    ssize_t count = pwrite(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count >= 0)
      done += count;
    else if (errno != EINTR)
      failure = llvm::errnoAsErrorCode();
  }
  return check();
}

llvm::Expected<StoredBytes> ScratchFile::map() {
  ALLOT_TRY(check());
  ALLOT_ASSIGN(auto file, MappedFile::adopt(std::exchange(descriptor, -1), place, "data"));
  return StoredBytes{file->blob(), file};
}

llvm::Error ScratchFile::check() const {
  if (!failure)
    return llvm::Error::success();
  return userError(place, "cannot unpack it in " + folder + ": " + failure.message(),
                   "set TMPDIR to a writable folder with room for the unpacked data");
}

} // namespace allot
