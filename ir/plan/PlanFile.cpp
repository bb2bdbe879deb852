#include "ir/plan/PlanFile.h"

#include "ir/plan/Description.h"
#include "ir/plan/Verifier.h"
#include "ir/support/Files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/xxhash.h>

#include <fstream>

namespace allot::plan {
namespace {

using Magic = std::array<char, 8>;
constexpr Magic magic = {'A', 'L', 'L', 'O', 'T', 'P', 'L', 'N'};
constexpr uint64_t oldestVersion = 3, formatVersion = 5;
constexpr uint64_t blockAlignment = 64;

/// The same in every version, so that any release can tell a newer file from a damaged one.
struct Header {
  Magic mark{};
  llvm::support::ulittle64_t version{}, fileBytes{}, descriptionBytes{}, descriptionChecksum{};
  /// Of the fields above.
  llvm::support::ulittle64_t checksum{};

  uint64_t computeChecksum() const {
    return llvm::xxh3_64bits(
        llvm::ArrayRef(reinterpret_cast<const uint8_t *>(this), sizeof(Header) - sizeof(checksum)));
  }
};
static_assert(sizeof(Header) == 48);

llvm::Error damaged(llvm::StringRef path, const llvm::Twine &problem) {
  return userError(path, "the plan is damaged: " + problem,
                   "copy it again, or make a new one with `allot compile`");
}

llvm::Expected<Header> readHeader(llvm::StringRef path, llvm::ArrayRef<uint8_t> bytes) {
  Header header;
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof(header)), reinterpret_cast<uint8_t *>(&header));
  if (header.mark != magic)
    return userError(path, "this is not an Allot plan", "make one with `allot compile`");
  if (bytes.size() < sizeof(header))
    return damaged(path, "it is cut short, inside its header");
  if (header.checksum != header.computeChecksum() || header.version == 0)
    return damaged(path, "its header fails its checksum");
  if (header.version < oldestVersion)
    return userError(
        path,
        llvm::formatv("the plan has format version {0}, which no release wrote", header.version.value()),
        "compile the model again");
  if (header.version > formatVersion)
    return userError(path,
                     llvm::formatv("the plan has format version {0}, and this Allot reads up to version {1}",
                                   header.version.value(), formatVersion),
                     "upgrade Allot, or compile the model again with this one");
  if (bytes.size() != header.fileBytes)
    return damaged(path, llvm::formatv("it is {0}: {1} bytes, and not {2}",
                                       bytes.size() < header.fileBytes ? "cut short" : "too long",
                                       bytes.size(), header.fileBytes.value()));
  return header;
}

llvm::Expected<const file::Root *> readDescription(llvm::StringRef path, llvm::ArrayRef<uint8_t> bytes,
                                                   const Header &header) {
  llvm::ArrayRef<uint8_t> description = bytes.drop_front(sizeof(header)).take_front(header.descriptionBytes);
  if (description.size() != header.descriptionBytes ||
      llvm::xxh3_64bits(description) != header.descriptionChecksum)
    return damaged(path, "its description fails its checksum");
  if (description.size() < FLATBUFFERS_MAX_BUFFER_SIZE) {
    // Tables are shared, so this also bounds how far a file can expand when it is decoded.
    flatbuffers::Verifier verifier(description.data(), description.size(),
                                   {.max_tables = static_cast<flatbuffers::uoffset_t>(description.size())});
    if (file::VerifyRootBuffer(verifier))
      return file::GetRoot(description.data());
  }
  return damaged(path, "its description is malformed");
}

/// `end` is where the description ends.
llvm::Expected<std::vector<Blob>> readBlocks(llvm::StringRef path, const Blob &whole, uint64_t end,
                                             const file::Root &root) {
  std::vector<Blob> blocks;
  for (size_t index = 0; root.blocks() && index < root.blocks()->size(); ++index) {
    const file::Block &block = *root.blocks()->Get(index);
    uint64_t start = llvm::alignTo(end, blockAlignment);
    if (start > whole.size() || block.size_bytes() > whole.size() - start)
      return damaged(path, "its weights run past its end");
    blocks.push_back(whole.slice(start, block.size_bytes()));
    bool padded = llvm::all_of(whole.bytes().slice(end, start - end), [](uint8_t byte) { return byte == 0; });
    if (!padded || llvm::xxh3_64bits(blocks.back().bytes()) != block.checksum())
      return damaged(path, "its weights fail their checksum");
    end = start + block.size_bytes();
  }
  if (end != whole.size())
    return damaged(path, "it goes on after its weights");
  return blocks;
}

} // namespace

llvm::Error writePlan(const Plan &plan, llvm::StringRef path) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<Blob> blocks;
  flatbuffers::Offset<file::Plan> encoded = encode(plan, builder, blocks);
  std::vector<flatbuffers::Offset<file::Block>> entries;
  for (const Blob &block : blocks) {
    ALLOT_ASSIGN(Blob loaded, block.load());
    entries.push_back(file::CreateBlock(builder, block.size(), llvm::xxh3_64bits(loaded.bytes())));
  }
  builder.Finish(file::CreateRoot(builder, encoded, builder.CreateVector(entries)));
  llvm::ArrayRef<uint8_t> description(builder.GetBufferPointer(), builder.GetSize());

  Header header{.mark = magic};
  header.version = formatVersion;
  header.descriptionBytes = description.size();
  header.descriptionChecksum = llvm::xxh3_64bits(description);
  header.fileBytes = sizeof(header) + description.size();
  for (const Blob &block : blocks)
    header.fileBytes = llvm::alignTo(header.fileBytes, blockAlignment) + block.size();
  header.checksum = header.computeChecksum();

  return writeFileAtomically(path, [&](llvm::raw_ostream &out) -> llvm::Error {
    uint64_t position = 0;
    auto write = [&](const void *data, size_t sizeBytes) {
      out.write(static_cast<const char *>(data), sizeBytes);
      position += sizeBytes;
    };
    write(&header, sizeof(header));
    write(description.data(), description.size());
    constexpr std::array<char, blockAlignment> zeros{};
    for (const Blob &block : blocks) {
      write(zeros.data(), llvm::alignTo(position, blockAlignment) - position);
      ALLOT_ASSIGN(Blob loaded, block.load());
      write(loaded.bytes().data(), block.size());
    }
    return llvm::Error::success();
  });
}

llvm::Expected<Plan> readPlan(llvm::StringRef path) {
  ALLOT_ASSIGN(Blob whole, readFile(path, "plan"));
  ALLOT_ASSIGN(Header header, readHeader(path, whole.bytes()));
  ALLOT_ASSIGN(const file::Root *root, readDescription(path, whole.bytes(), header));
  ALLOT_ASSIGN(std::vector<Blob> blocks,
               readBlocks(path, whole, sizeof(header) + header.descriptionBytes, *root));
  llvm::Expected<Plan> plan = decode(*root->plan(), blocks);
  if (llvm::Error failure = plan ? verify(*plan) : plan.takeError())
    return damaged(path, llvm::toString(std::move(failure)));
  return plan;
}

bool isPlanFile(llvm::StringRef path) {
  // Looking into a pipe would take its first bytes from whoever reads it next.
  Magic start{};
  return llvm::sys::fs::is_regular_file(path) &&
         std::ifstream(path.str(), std::ios::binary).read(start.data(), start.size()) && start == magic;
}

} // namespace allot::plan
