#include "runtime/training/Checkpointer.h"

#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "runtime/data/Safetensors.h"
#include "runtime/training/Stream.h"
#include "runtime/weights/Snapshot.h"

#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

namespace allot {

llvm::Expected<Interval> parseInterval(llvm::StringRef text) {
  if (int64_t steps = 0; llvm::to_integer(text, steps, 10) && steps > 0)
    return Interval{.steps = steps};
  for (auto [unit, seconds] : {std::pair("s", 1), {"m", 60}, {"min", 60}, {"h", 3600}})
    if (llvm::StringRef number = text; number.consume_back(unit))
      if (double count = 0; parseFinite(number, count) && count > 0)
        return Interval{.seconds = count * seconds};
  return badValue("--checkpoint-every", text, "a time, such as 30s, 10m or 2h, or a number of steps");
}

bool Checkpointer::isDueAfter(int64_t step) const {
  if (path.empty() || step == takenStep)
    return false;
  return interval.steps > 0 ? step % interval.steps == 0
                            : sinceTaken.milliseconds() >= interval.seconds * 1e3;
}

llvm::Error Checkpointer::take(Session &session, int64_t step, const Metadata &notes) {
  held.reset();
  heldFailure.reset();
  ALLOT_ASSIGN(Checkpoint checkpoint, takeCheckpoint(session, notes));
  ALLOT_ASSIGN(heldFailure, onFirstRank(session, [&]() -> llvm::Error {
                 ALLOT_ASSIGN(StagedFile file,
                              stageSafetensors(checkpoint.tensors, path, checkpoint.metadata));
                 held.emplace(std::move(file));
                 return llvm::Error::success();
               }));
  takenStep = step;
  sinceTaken = {};
  return llvm::Error::success();
}

llvm::Expected<std::string> Checkpointer::commit(bool isDoubtful) {
  std::string own = std::exchange(heldFailure, std::nullopt).value_or("");
  if (held)
    own = llvm::toString(held->commitAs(isDoubtful ? doubtfulPath() : path));
  held.reset();
  ALLOT_ASSIGN(std::string failure, firstMessage(own));
  if (!failure.empty())
    return failure;
  if (!isDoubtful)
    latest = {path, takenStep};
  if (std::exchange(hasWrittenDoubtful, isDoubtful) && !isDoubtful && job::isFirstRank())
    unlink(doubtfulPath().c_str());
  return "";
}

llvm::Expected<std::string> Checkpointer::writeBeside(llvm::StringRef stem, Session &session, int64_t step,
                                                      const Metadata &notes) {
  ALLOT_ASSIGN(std::string file, firstMessage(unusedPath(stem, ".checkpoint")));
  std::string failure = llvm::toString(saveCheckpoint(session, file, notes));
  if (failure.empty())
    latest = {file, step};
  return failure;
}

} // namespace allot
