#pragma once

#include "runtime/training/CheckpointLock.h"
#include "runtime/training/RunStart.h"
#include "tools/commandline/DataFlags.h"
#include "tools/commandline/Flags.h"
#include "tools/commands/PretrainedOutput.h"

// The files that `allot train` writes.
namespace allot {

struct TrainFlags : Flags {
  DataFlags data;
  std::vector<std::string> validation;
  TrainOptions train;
  bool isSeedGiven = false;
  /// Where `-o` names a folder. `train.outputPath` is then the weights in it.
  std::shared_ptr<PretrainedOutput> pretrained;
};

/// Fails unless the weights, the checkpoint and the log can be written, and destroy nothing.
llvm::Error checkTrainOutputs(const TrainFlags &flags);
llvm::Error checkTrainOutputs(const TrainOptions &options, const DataSource &data);

/// Makes `--checkpoint` this run's, for as long as the result lives, which is null on all ranks but the
/// first. One command may both start a job and restart it, so `--resume` is dropped if it names the
/// checkpoint and there is none yet.
llvm::Expected<std::unique_ptr<CheckpointLock>> claimCheckpoint(TrainOptions &options);

/// Writes `-o`. If that fails and the weights are in no checkpoint, it tries to keep them elsewhere.
llvm::Error writeWeights(const TrainFlags &flags, const TensorMap &weights, const Metadata &notes,
                         bool hasCheckpoint);

} // namespace allot
