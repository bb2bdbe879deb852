#include "ir/support/Glob.h"
#include "ir/support/Names.h"
#include "ir/support/Text.h"
#include "runtime/training/Stream.h"
#include "runtime/training/Trainer.h"
#include "tools/commandline/Provenance.h"
#include "tools/commandline/Source.h"
#include "tools/commands/TrainFiles.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

llvm::Error checkFlags(const TrainFlags &flags) {
  const TrainOptions &train = flags.train;
  if (!flags.loss && flags.recipePath.empty() && !isPlanSource(flags))
    return usageError("allot train", "--loss is required with model files",
                      "add one, such as --loss cross-entropy");
  if (train.checkpointInterval && train.checkpointPath.empty())
    return usageError("--checkpoint-every", "there is no file to write", "add --checkpoint FILE");
  if ((train.restartsEpoch || train.acceptsChanges) && train.resumePath.empty())
    return usageError(train.restartsEpoch ? "--restart-epoch" : "--accept-changes",
                      "there is no run to carry on", "add --resume FILE");
  return checkTrainOutputs(flags);
}

/// How the run that this one continues or builds on read its data. Only a resumed run has to read it alike.
llvm::Expected<Preprocessing> earlierPreprocessing(const TrainFlags &flags, const TrainedSource &trained,
                                                   const std::optional<TensorFile> &checkpoint) {
  if (flags.data.ignoresMetadata)
    return Preprocessing();
  if (checkpoint) {
    ALLOT_ASSIGN(Preprocessing saved,
                 Preprocessing::fromMetadata(checkpoint->metadata(), checkpoint->path()));
    if (!flags.train.acceptsChanges)
      ALLOT_TRY(withPlace(checkpoint->path(), checkImageFlags(flags.data.images, saved, "--accept-changes")));
    return saved;
  }
  ALLOT_ASSIGN(Preprocessing earlier, trained.preprocessing());
  // Another head, or only a part of the weights, starts another task.
  if (flags.partialWeights || (flags.import.newHead && !trained.weights)) {
    earlier.classes.clear();
    earlier.columns.clear();
  }
  return earlier;
}

/// The data names its classes itself, so the user is shown them, and told if the model has another number.
llvm::Error describeClasses(const DataSource &source, const Dataset &data,
                            llvm::ArrayRef<std::string> classes, const plan::Plan &plan,
                            const LossOptions &loss) {
  if (const ImageFolder *folder = source.folder())
    llvm::errs() << "Found " << formatCount(std::ssize(folder->files), "image") << " in " << folder->path
                 << (classes.empty() ? "" : ", of the classes " + quotedList(classes)) << ".\n";
  const plan::Program *infer = plan.findProgram(inferProgram);
  if (!infer || loss.kind != LossOptions::CrossEntropy || classes.empty())
    return llvm::Error::success();
  int64_t outputCount = shapeAt(infer->outputs.front().signature, 1)[1];
  std::string problem =
      llvm::formatv("it has {0} classes, but the model scores {1}", classes.size(), outputCount);
  std::string remedy = llvm::formatv(
      "give the model's last layer {0} outputs, as --new-head {0} does for ONNX", classes.size());
  if (outputCount < std::ssize(classes))
    return userError(data.path(), problem, remedy);
  if (outputCount > std::ssize(classes))
    warn(data.path() + ": " + problem + "; " + remedy);
  return llvm::Error::success();
}

/// Leaving a parameter out of a recipe is how it is frozen, and also how it is forgotten.
llvm::Error pointOutUnlisted(const TrainFlags &flags, const plan::Plan &plan) {
  if (flags.recipePath.empty())
    return llvm::Error::success();
  ALLOT_ASSIGN(Report report, parseReport(plan.report, flags.import.models.front()));
  for (const std::string &pattern : flags.compile.freezeGlobs) {
    ALLOT_ASSIGN(NameGlob glob, NameGlob::create(pattern, "--freeze"));
    llvm::erase_if(report.untrained, [&](const std::string &name) { return glob.matchesParameter(name); });
  }
  if (!report.untrained.empty())
    warn(flags.recipePath + " does not train " + quotedList(report.untrained) +
         "; list each in a group, or confirm it with --freeze");
  return llvm::Error::success();
}

llvm::Expected<Validator> validatorFor(const TrainFlags &flags, const plan::Plan &plan,
                                       const LossOptions &loss, const Preprocessing &preprocessing) {
  ALLOT_ASSIGN(const plan::Program *infer, programOf(plan, inferProgram, flags));
  ALLOT_ASSIGN(DataSource heldOut, openData(flags.validation, {DataOptions::Validation, {}, preprocessing}));
  ALLOT_TRY(checkTrainOutputs(flags.train, heldOut));
  if (loss.kind == LossOptions::NextToken)
    ALLOT_TRY(heldOut.defaultLabelsToTokens());
  ALLOT_ASSIGN(Validator validator, Validator::create(heldOut, plan, loss, flags.import.models.front()));
  // A model's own loss is defined for a batch, and is averaged over the batches.
  if (!flags.data.allowsPieces && loss.kind != LossOptions::Output)
    ALLOT_TRY(checkRunsInPieces(*infer, validator.data(), batchOf(flags, plan)));
  return validator;
}

llvm::Expected<RunIdentity> identityOf(const TrainFlags &flags, const Session &session, const Dataset &data,
                                       const Preprocessing &preprocessing) {
  ALLOT_ASSIGN(RunIdentity identity, RunIdentity::of(session, data));
  identity.areWeightsGiven = !flags.weightsPath.empty();
  identity.isSeedGiven = flags.isSeedGiven;
  const ImageOptions &images = flags.data.images;
  constexpr std::array crops{"center", "random", "random-resized"};
  identity.settings[settingPrefix.str() + "augmentation"] =
      std::string("--crop ") + crops.at(images.crop) + (images.flip ? " --flip" : "");
  identity.settings[settingPrefix.str() + "images"] = describe(preprocessing.images);
  return identity;
}

llvm::Error saveResults(const TrainFlags &flags, Trainer &trainer, Session &session, const Metadata &notes) {
  const std::string &path = flags.train.outputPath;
  const LossTrend &trend = trainer.lossTrend();
  ALLOT_ASSIGN(bool replaces, job::agree(llvm::sys::fs::is_regular_file(path)));
  if (trend.hasDiverged() && replaces)
    return trainer.stopFor(userError(path,
                                     "training has diverged, to a loss of " + formatLoss(trend.lastLoss()) +
                                         ", so the file was not replaced",
                                     "lower --lr, or add --clip-norm"));
  // The weights are smaller and may be on another disk, so they are written even if the checkpoint is not.
  ALLOT_ASSIGN(std::string failure, trainer.saveCheckpoint());
  if (!path.empty()) {
    ALLOT_ASSIGN(TensorMap weights, viewWeights(session));
    bool hasCheckpoint = !flags.train.checkpointPath.empty() && failure.empty();
    ALLOT_ASSIGN(std::string unwritten,
                 onFirstRank(session, [&] { return writeWeights(flags, weights, notes, hasCheckpoint); }));
    failure = unwritten.empty() ? failure : unwritten;
  }
  failure = failure.empty() ? trainer.logFailure() : failure;
  return failure.empty() ? llvm::Error::success() : userError("", failure, "");
}

llvm::Error trainOnData(const TrainFlags &given) {
  TrainFlags flags = given;
  ALLOT_ASSIGN(flags.pretrained, PretrainedOutput::plan(flags, flags.train.outputPath));
  if (flags.pretrained)
    flags.train.outputPath = flags.pretrained->weightsPath();
  ALLOT_TRY(checkFlags(flags));
  ALLOT_ASSIGN(TrainedSource trained, TrainedSource::open(flags));
  ALLOT_ASSIGN(std::unique_ptr<CheckpointLock> lock, claimCheckpoint(flags.train));
  std::optional<TensorFile> checkpoint;
  if (!flags.train.resumePath.empty()) {
    ALLOT_ASSIGN(checkpoint, TensorFile::open(flags.train.resumePath, "checkpoint"));
  }
  ALLOT_ASSIGN(Preprocessing earlier, earlierPreprocessing(flags, trained, checkpoint));
  ALLOT_ASSIGN(DataSource source,
               openData(flags.data.arguments, {DataOptions::Training, flags.data.images, earlier}));
  ALLOT_TRY(checkTrainOutputs(flags.train, source));
  flags.import.dataShapes = source.shapes();
  flags.import.dataValues = source.smallTensors();
  if (!flags.batch && !trained.plan)
    flags.batch = source.defaultBatch();

  ALLOT_ASSIGN(plan::Plan plan, trained.plan ? std::move(*trained.plan) : loadPlan(flags));
  ALLOT_ASSIGN(const plan::Program *train, programOf(plan, trainProgram, flags));
  ALLOT_ASSIGN(LossOptions loss, lossOf(plan, flags.import.models.front()));
  if (loss.kind == LossOptions::NextToken)
    ALLOT_TRY(source.defaultLabelsToTokens());
  ALLOT_ASSIGN(BoundProgram bound, bindProgram(source, plan, *train));
  std::string program = bound.program->name;
  Preprocessing preprocessing = source.preprocessing(dataInputsOf(*bound.program));
  int64_t batch = batchOf(flags, plan), accumulation = accumulationOf(plan);
  ALLOT_TRY(describeClasses(source, bound.data, preprocessing.classes, plan, loss));
  ALLOT_TRY(pointOutUnlisted(flags, plan));
  std::optional<Validator> validator;
  if (!flags.validation.empty()) {
    ALLOT_ASSIGN(validator, validatorFor(flags, plan, loss, preprocessing));
  }

  ALLOT_TRY(trained.loadInto(plan, flags));
  ALLOT_ASSIGN(std::unique_ptr<Session> session, openLoadedSession(std::move(plan), flags));
  if (flags.train.outputPath.empty() && flags.train.checkpointPath.empty())
    warn("without -o, the trained weights will not be saved");
  TrainJob task{*session, program, bound.data, validator ? &*validator : nullptr, loss, batch, accumulation};
  ALLOT_ASSIGN(RunIdentity identity, identityOf(flags, *session, bound.data, preprocessing));
  ALLOT_ASSIGN(RunStart start,
               RunStart::create(task, flags.train, std::move(identity), checkpoint ? &*checkpoint : nullptr));
  checkpoint.reset();
  Metadata notes = preprocessing.toMetadata();
  start.notes.insert(notes.begin(), notes.end());

  Trainer trainer(std::move(task), flags.train, std::move(start));
  ALLOT_TRY(trainer.train());
  ALLOT_TRY(saveResults(flags, trainer, *session, notes));
  llvm::outs() << trainer.summary();
  return llvm::Error::success();
}

void declareTrainFlags(FlagList &list, TrainFlags &flags) {
  TrainOptions &train = flags.train;
  declareDataFlags(list, flags.data, /*isTraining=*/true);
  list.value("--validate", "[INPUT=]PATH", "Data to evaluate on after each epoch",
             readList(flags.validation));
  list.value("-o", "WEIGHTS",
             "Where to write the trained weights; NAME.onnx gets the model with them, and so does a folder "
             "from a Hugging Face model",
             readText(train.outputPath));
  list.value("--epochs", "N", "Passes over the data (default 1, or enough for --steps)",
             readCount("--epochs", train.epochs));
  list.value("--steps", "N", "Stop after this many steps", readCount("--steps", train.steps));
  list.toggle("--no-shuffle", "Keep the rows in the file's order", train.noShuffle);
  list.value("--schedule", "S",
             "constant (default), cosine[:FLOOR], or step:LENGTH[:FACTOR] as in step:30e:0.1",
             readParsed(train.schedule, parseSchedule));
  list.value("--warmup", "LENGTH", "Raise the rates from 0 over so many steps, or epochs as in 0.5e",
             readParsed(train.warmup, parseWarmup));
  list.value("--log", "FILE", "Write a line of JSON for each step", readText(train.logPath));
  list.group = "Checkpoints";
  list.value("--checkpoint", "FILE",
             "Save the state of training on a timer, when stopped by a signal, and at the end",
             readText(train.checkpointPath));
  list.value("--checkpoint-every", "T", "A time such as 30s, 10m (default) or 2h, or a number of steps",
             readParsed(train.checkpointInterval, parseInterval));
  list.value("--resume", "FILE",
             "Carry on from a checkpoint; --steps and --epochs count from the original start",
             readText(train.resumePath));
  list.toggle("--restart-epoch", "Resume at the start of the epoch, which lets the data and the batch differ",
              train.restartsEpoch);
  list.toggle("--accept-changes", "Resume although the model, the data or a setting has changed",
              train.acceptsChanges);
  list.group = "";
  declareSessionFlags(list, flags);
  declareSource(list, flags);
  list.notice("--seed", flags.isSeedGiven);
}

} // namespace

Action trainCommand(FlagList &list) { return makeAction(list, trainOnData, declareTrainFlags); }

} // namespace allot
