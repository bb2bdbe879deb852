#include "runtime/cuda/EngineChoices.h"

// A file holds "fused RANK" or "plain RANK".
namespace allot::cuda {

EngineChoices::Claim::Claim(EngineChoices &choices, llvm::StringRef problem)
    : isTimed(choices.isTimed), cache(choices.cache),
      name((isTimed ? "engine_" : "first_engine_") + FileCache::digestOf(problem)) {
  {
    std::scoped_lock all(choices.mutex);
    entry = &choices.entries[name];
  }
  lock = std::unique_lock(entry->mutex);
  if (entry->choice)
    return;
  std::string text = cache.find(name).value_or("");
  auto [kind, number] = llvm::StringRef(text).split(' ');
  if (int rank = 0; !number.getAsInteger(10, rank))
    entry->choice = {.fused = kind == "fused", .rank = rank};
}

void EngineChoices::Claim::save(EngineChoice choice) {
  entry->choice = choice;
  cache.save(name, (choice.fused ? "fused " : "plain ") + std::to_string(choice.rank));
}

} // namespace allot::cuda
