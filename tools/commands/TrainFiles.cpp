#include "tools/commands/TrainFiles.h"

#include "frontend/WriteOnnx.h"
#include "ir/support/Files.h"
#include "tools/commandline/Outputs.h"
#include "tools/commands/Export.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>

namespace allot {
namespace fs = llvm::sys::fs;

/// The temporary folder is often on another disk. The file there is its owner's alone.
static std::optional<std::string> rescue(const TensorMap &weights, const Metadata &notes,
                                         llvm::StringRef path, bool hasCheckpoint) {
  // An ONNX model is read again to be written, and may have gone since training began.
  std::string beside = unusedPath(path, ".safetensors");
  if (isOnnxPath(path) && !llvm::errorToBool(writeSafetensors(weights, beside, notes)))
    return beside;
  llvm::SmallString<128> temporary;
  int descriptor = -1;
  if (hasCheckpoint || fs::createTemporaryFile("allot-weights", "safetensors", descriptor, temporary))
    return std::nullopt;
  llvm::FileRemover remover(temporary);
  if (fs::setPermissions(descriptor, fs::owner_read | fs::owner_write) || fs::closeFile(descriptor) ||
      llvm::errorToBool(writeSafetensors(weights, temporary, notes)))
    return std::nullopt;
  remover.releaseFile();
  return temporary.str().str();
}

static llvm::Error checkReplacements(const TrainFlags &flags) {
  const TrainOptions &train = flags.train;
  // The data is opened only once the checkpoint is claimed, and must not be taken for an old one.
  std::vector<std::string> dataPaths;
  for (const std::string &argument : llvm::concat<const std::string>(flags.data.arguments, flags.validation))
    dataPaths.push_back(DataArgument::parse(argument).path);
  auto withData = [&](std::vector<llvm::StringRef> kept) {
    llvm::append_range(kept, dataPaths);
    return kept;
  };
  // Naming one file for both updates it in place, provided that all of it was loaded.
  Flags sparing = static_cast<const Flags &>(flags);
  if (!flags.partialWeights && isSameFile(train.outputPath, flags.weightsPath) &&
      !flags.weightsPath.ends_with(".index.json"))
    sparing.weightsPath.clear();
  ALLOT_TRY(checkOutput(sparing, "-o", train.outputPath, withData({train.resumePath})));
  ALLOT_TRY(checkOutput(flags, "--checkpoint", train.checkpointPath, withData({train.outputPath})));
  return checkOutput(flags, "--log", train.logPath,
                     withData({train.outputPath, train.checkpointPath, train.resumePath}));
}

llvm::Error checkTrainOutputs(const TrainFlags &flags) {
  const TrainOptions &train = flags.train;
  if (job::isFirstRank())
    ALLOT_TRY(checkReplacements(flags));
  ALLOT_TRY(checkSafetensorsName(train.checkpointPath));
  ALLOT_TRY(checkSuffix(train.logPath, "JSON Lines", {".jsonl", ".json", ".txt"}));
  if (!isOnnxPath(train.outputPath))
    return checkSafetensorsName(train.outputPath);
  ALLOT_TRY(checkOnnxSource(flags));
  return checkWritableAsOnnx(flags.import);
}

llvm::Error checkTrainOutputs(const TrainOptions &options, const DataSource &data) {
  ALLOT_TRY(checkSparesData("-o", options.outputPath, data));
  ALLOT_TRY(checkSparesData("--checkpoint", options.checkpointPath, data));
  return checkSparesData("--log", options.logPath, data);
}

llvm::Expected<std::unique_ptr<CheckpointLock>> claimCheckpoint(TrainOptions &options) {
  const std::string &path = options.checkpointPath;
  std::unique_ptr<CheckpointLock> lock;
  if (path.empty() || isStream(path))
    return lock;
  if (job::isFirstRank()) {
    ALLOT_ASSIGN(lock, CheckpointLock::acquire(path));
  }
  if (isSameFile(path, options.resumePath)) {
    bool exists = fs::exists(path);
    ALLOT_TRY(job::requireSame("whether " + path + " exists", exists ? "yes" : "no",
                               "keep the checkpoint in a folder that every machine shares"));
    if (!exists)
      llvm::errs() << "Found no " << std::exchange(options.resumePath, "")
                   << " yet, so training starts from the beginning.\n";
  } else if (uint64_t sizeBytes = 0; lock && !fs::file_size(path, sizeBytes) && sizeBytes > 0) {
    return userError(path, "it exists, and this run would replace it",
                     isCheckpoint(path)
                         ? "carry on from it with --resume " + path + "; or remove it, or name another file"
                         : "remove it, or name another file");
  }
  return lock;
}

llvm::Error writeWeights(const TrainFlags &flags, const TensorMap &weights, const Metadata &notes,
                         bool hasCheckpoint) {
  const std::string &path = flags.train.outputPath;
  llvm::Error failure = flags.pretrained   ? flags.pretrained->write(weights, notes)
                        : isOnnxPath(path) ? writeTrainedOnnx(flags, path, weights, notes)
                                           : writeSafetensors(weights, path, notes);
  if (!failure) {
    llvm::errs() << "Wrote " << path << ".\n";
    return failure;
  }
  if (std::optional<std::string> kept = rescue(weights, notes, path, hasCheckpoint))
    return userError("", llvm::toString(std::move(failure)) + ". The trained weights are in " + *kept, "");
  return failure;
}

} // namespace allot
