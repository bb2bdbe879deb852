#include "tests/cuda_double/api/NcclPeers.h"

#include "tests/cuda_double/core/Breach.h"

#include <unistd.h>

#include <fstream>
#include <random>
#include <set>

namespace allot::cuda_double {
namespace {

namespace fs = std::filesystem;

/// Readers see all of the file or none of it.
void write(const fs::path &path, const std::string &contents) {
  fs::path draft = text(path.string(), ".draft");
  std::ofstream(draft, std::ios::binary) << contents;
  std::error_code code;
  fs::rename(draft, path, code);
  require(!code, "cannot write ", path, " for the other processes: ", code.message());
}

std::optional<std::string> read(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    return std::nullopt;
  return text(file.rdbuf());
}

} // namespace

Peers::Id Peers::Id::make(uint64_t number) {
  return {.process = static_cast<uint64_t>(getpid()), .nonce = std::random_device()(), .number = number};
}

bool Peers::Id::isOwn() const { return process == static_cast<uint64_t>(getpid()); }

Peers::Peers(const Id &id) {
  std::error_code code;
  folder =
      fs::temp_directory_path(code) / text("allot-double-nccl-", id.process, "-", id.nonce, "-", id.number);
  if (!id.isOwn())
    fs::create_directory(folder, code);
}

void Peers::meet(const std::map<int, int> &gpusOfOwnRanks, int rankCount) {
  if (std::error_code code; !fs::exists(folder, code))
    return;
  for (const auto &[rank, gpu] : gpusOfOwnRanks)
    if (shown.emplace(rank, gpu).second)
      write(folder / text("member.", rank), text(getpid(), " ", gpu, " ", rankCount));
  for (int rank = 0; rank < rankCount; ++rank) {
    if (gpusOfOwnRanks.contains(rank) || remote.contains(rank))
      continue;
    if (std::optional<std::string> contents = read(folder / text("member.", rank))) {
      Member &member = remote[rank];
      std::istringstream(*contents) >> member.process >> member.gpu >> member.rankCount;
    }
  }
}

void Peers::post(const std::string &name, const std::string &contents, const std::vector<int> &ranks) const {
  std::set<uint64_t> processes;
  for (int rank : ranks)
    if (remote.contains(rank) && processes.insert(remote.at(rank).process).second)
      write(folder / text(name, ".for.", remote.at(rank).process), contents);
}

std::optional<std::string> Peers::take(const std::string &name) const {
  fs::path path = folder / text(name, ".for.", getpid());
  std::optional<std::string> contents = read(path);
  if (std::error_code code; contents)
    fs::remove(path, code);
  return contents;
}

void Peers::leave(int rank, int rankCount) const {
  if (!shown.contains(rank))
    return;
  // Another process may see this file and remove the folder at once, so it is made in one call.
  std::error_code code;
  fs::create_directory(folder / text("left.", rank), code);
  for (int other = 0; other < rankCount; ++other)
    if (!fs::exists(folder / text("left.", other), code))
      return;
  fs::remove_all(folder, code);
}

} // namespace allot::cuda_double
