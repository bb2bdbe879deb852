#pragma once

#include "ir/support/Files.h"
#include "runtime/training/Progress.h"
#include "runtime/weights/Checkpoint.h"

namespace allot {

/// The time between checkpoints, or the steps.
struct Interval {
  double seconds = 600;
  int64_t steps = 0;
};

llvm::Expected<Interval> parseInterval(llvm::StringRef text);

/// Says when `--checkpoint` is due, and writes it. Taking the state and committing it are apart, because only
/// the next step's loss shows whether the state is worth keeping.
class Checkpointer {
public:
  struct Saved {
    std::string path;
    int64_t step = 0;
  };

  /// With an empty path, nothing is ever due. `step` is where the run starts.
  Checkpointer(std::string path, Interval interval, int64_t step)
      : path(std::move(path)), interval(interval), takenStep(step) {}

  bool hasPath() const { return !path.empty(); }
  /// This rank's view, which the ranks must agree on.
  bool isDueAfter(int64_t step) const;

  // An error from these means that training cannot go on. A file that cannot be written is not one: the
  // message is returned, on every rank, and is otherwise empty.

  /// Writes the session's state beside the checkpoint, in place of any that is held there.
  llvm::Error take(Session &session, int64_t step, const Metadata &notes);
  bool isHolding() const { return heldFailure.has_value(); }
  /// Makes the held state the checkpoint. A doubtful one goes to `doubtfulPath`, and leaves the checkpoint as
  /// it is.
  llvm::Expected<std::string> commit(bool isDoubtful);
  /// Writes the session's state to a new file, whose name starts with `stem`.
  llvm::Expected<std::string> writeBeside(llvm::StringRef stem, Session &session, int64_t step,
                                          const Metadata &notes);

  std::string doubtfulPath() const { return path + ".diverged"; }
  /// The latest state that this run has written and does not doubt.
  const std::optional<Saved> &saved() const { return latest; }

private:
  std::string path;
  Interval interval;
  Stopwatch sinceTaken;
  int64_t takenStep;
  /// On the first rank.
  std::optional<StagedFile> held;
  /// Why the state that was taken could not be written; empty if it could.
  std::optional<std::string> heldFailure;
  std::optional<Saved> latest;
  bool hasWrittenDoubtful = false;
};

} // namespace allot
