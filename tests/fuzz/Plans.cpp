#include "ir/plan/PlanFile.h"
#include "tests/fuzz/Targets.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/xxhash.h>

namespace allot::fuzz {

/// The header's checksums are put right first, or no change would get past them. See docs/ir.md.
bool plan(llvm::StringRef bytes) {
  constexpr size_t fileBytesAt = 16, descriptionBytesAt = 24, descriptionChecksumAt = 32, checksumAt = 40,
                   headerBytes = 48;
  using llvm::support::endian::read64le, llvm::support::endian::write64le;
  std::string file = bytes.str();
  if (file.size() >= headerBytes) {
    auto hash = [&](size_t start, size_t size) {
      return llvm::xxh3_64bits(llvm::StringRef(file).substr(start, size));
    };
    write64le(&file[fileBytesAt], file.size());
    write64le(&file[descriptionChecksumAt], hash(headerBytes, read64le(&file[descriptionBytesAt])));
    write64le(&file[checksumAt], hash(0, checksumAt));
  }
  return isAccepted(allot::plan::readPlan(scratchFile("m.allot", file)).takeError());
}

} // namespace allot::fuzz
