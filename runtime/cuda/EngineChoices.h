#pragma once

#include "ir/support/FileCache.h"

#include <map>
#include <mutex>

namespace allot::cuda {

struct EngineChoice {
  /// Whether the library's call includes the epilogue.
  bool fused = false;
  int rank = 0;
};

/// The engines and algorithms that timing has picked, for all of a session's devices and on disk. Timing
/// varies, so without this replicas would round differently, and so would one run and the next.
class EngineChoices {
  struct Entry {
    std::mutex mutex;
    std::optional<EngineChoice> choice;
  };

public:
  /// Replicas in different processes share no choices. Unless `isTimed`, all take the first engine that
  /// works.
  EngineChoices(FileCache cache, bool isTimed) : cache(std::move(cache)), isTimed(isTimed) {}

  /// One problem, held by one thread at a time.
  class Claim {
  public:
    Claim(EngineChoices &choices, llvm::StringRef problem);
    std::optional<EngineChoice> choice() const { return entry->choice; }
    void save(EngineChoice choice);

    const bool isTimed;

  private:
    const FileCache &cache;
    std::string name;
    Entry *entry = nullptr;
    std::unique_lock<std::mutex> lock;
  };

private:
  FileCache cache;
  bool isTimed;
  std::mutex mutex;
  std::map<std::string, Entry> entries;
};

} // namespace allot::cuda
