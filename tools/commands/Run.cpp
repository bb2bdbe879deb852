#include "codegen/driver/Predict.h"
#include "ir/plan/SizeSolver.h"
#include "ir/support/Names.h"
#include "runtime/data/formats/Output.h"
#include "runtime/distributed/Job.h"
#include "runtime/training/Stream.h"
#include "tools/commandline/DataFlags.h"
#include "tools/commandline/Outputs.h"
#include "tools/commandline/Provenance.h"
#include "tools/commandline/Source.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

struct RunFlags : Flags {
  DataFlags data;
  std::string outputPath;
};

/// One output for all rows, filled a batch at a time.
class Result {
public:
  Result(plan::Signature signature, int64_t rowCount)
      : signature(std::move(signature)), rowCount(rowCount),
        whole{this->signature.type, shapeAt(this->signature, rowCount)},
        bytes(std::make_shared<std::vector<uint8_t>>(whole.elementCount() * sizeInBytes(whole.type))) {
    whole.data = Blob::borrow(*bytes, bytes);
  }

  const std::string &name() const { return signature.name; }
  const HostTensor &tensor() const { return whole; }

  /// `rows` are consecutive, and are all of them unless the output has a `rowAxis`.
  void fill(llvm::ArrayRef<int64_t> rows, const HostTensor &piece);

private:
  plan::Signature signature;
  int64_t rowCount;
  HostTensor whole;
  std::shared_ptr<std::vector<uint8_t>> bytes;
};

/// The axis along which batches of an output can be joined: its only one that depends on the batch.
std::optional<int> rowAxis(const plan::Signature &output) {
  const auto *axis = llvm::find(output.shape, plan::Size::of({}));
  auto varying = llvm::count_if(output.shape, std::mem_fn(&plan::Size::dependsOnBatch));
  if (axis == output.shape.end() || varying > 1)
    return std::nullopt;
  return axis - output.shape.begin();
}

void Result::fill(llvm::ArrayRef<int64_t> rows, const HostTensor &piece) {
  if (bytes->empty())
    return;
  int64_t outerCount = 1;
  for (int axis = 0; axis < rowAxis(signature).value_or(0); ++axis)
    outerCount *= whole.shape[axis];
  size_t wholeBytes = bytes->size() / outerCount, pieceBytes = piece.data.size() / outerCount;
  size_t offset = wholeBytes / rowCount * rows.front();
  for (int64_t outer = 0; outer < outerCount; ++outer)
    llvm::copy(piece.data.bytes().slice(outer * pieceBytes, pieceBytes),
               &(*bytes)[outer * wholeBytes + offset]);
}

/// The size of the first batch axis of the data. `Dataset` checks the rest.
std::optional<int64_t> rowsInData(const Graph &graph,
                                  const std::map<std::string, std::vector<int64_t>> &shapes) {
  for (Value input : graph.inputs())
    if (auto shape = shapes.find(shapes.contains("") ? "" : input->symbol().str()); shape != shapes.end())
      for (auto [dim, actual] : llvm::zip(input->type.shape, shape->second))
        if (dim.size.batchPower == 1 && !dim.size.lengths)
          return std::max<int64_t>(actual / dim.size.scale, 1);
  return std::nullopt;
}

/// Rows enough to keep the devices busy, in tensors that stay small beside any machine's memory.
int64_t modestBatchFor(const Graph &graph) {
  constexpr int64_t largestTensorBytes = 64 << 20;
  auto isModest = [&](int64_t batch) {
    return llvm::all_of(graph.nodes, [&](const auto &node) {
      return !node->type.elementCount().hasBatch() || node->type.sizeBytes(batch) <= largestTensorBytes;
    });
  };
  int64_t batch = 1;
  while (batch < (1 << 20) && isModest(2 * batch))
    batch *= 2;
  return batch;
}

bool joinsFromPieces(const plan::Program &program, const RunFlags &flags) {
  return (program.rowsInteractAt.empty() || flags.data.allowsPieces) &&
         llvm::all_of(program.outputs, [](const plan::Output &output) { return rowAxis(output.signature); });
}

/// As `compileModule`, at a smaller batch if this one does not fit.
llvm::Expected<plan::Plan> compileToFit(const Module &module, Flags flags) {
  llvm::Expected<plan::Plan> plan = compileModule(module, flags);
  if (plan)
    return plan;
  std::optional<CompileOptions> options = llvm::expectedToOptional(compileOptionsOf(flags));
  int64_t fitting = options ? llvm::expectedToOptional(largestBatch(module, *options)).value_or(0) : 0;
  if (fitting == 0 || fitting >= flags.batch)
    return plan;
  llvm::consumeError(plan.takeError());
  flags.batch = fitting;
  return compileModule(module, flags);
}

/// Model files are compiled for inference alone, at the sizes of the data. With no `--batch`, all rows go at
/// once only if they are few, or if pieces would not give their result.
llvm::Expected<plan::Plan> compileFor(const RunFlags &given, const DataSource &source) {
  Flags flags = given;
  ALLOT_TRY(compileOptionsOf(flags).takeError());
  flags.loss.reset();
  flags.recipePath.clear();
  flags.import.dataShapes = source.shapes();
  flags.import.dataValues = source.smallTensors();
  flags.import.batch = flags.batch ? flags.batch : source.defaultBatch();
  ALLOT_ASSIGN(Module module, importModels(flags.import));
  const Graph *graph = module.findGraph(inferProgram);
  std::optional<int64_t> rows = graph ? rowsInData(*graph, flags.import.dataShapes) : std::nullopt;
  flags.batch = flags.import.batch ? flags.import.batch : rows;
  if (given.batch || !flags.batch || !graph)
    return compileModule(module, flags);

  flags.batch = std::min(*flags.batch, modestBatchFor(*graph));
  ALLOT_ASSIGN(plan::Plan plan, compileToFit(module, flags));
  const plan::Program &program = *plan.findProgram(inferProgram);
  if (joinsFromPieces(program, given))
    return plan;
  ALLOT_ASSIGN(BoundProgram bound, bindProgram(source, plan, program));
  if (bound.data.rowCount() <= plan.maxBatch)
    return plan;
  flags.batch = bound.data.rowCount();
  if (llvm::Error failure = compileModule(module, flags).moveInto(plan))
    return userError(bound.data.path(),
                     "its rows must run all at once, since pieces would give another result: " +
                         llvm::toString(std::move(failure)),
                     "");
  return plan;
}

llvm::Expected<std::vector<plan::Signature>> chooseOutputs(const plan::Program &program, const Flags &flags) {
  std::vector<plan::Signature> chosen;
  std::vector<std::string> names;
  for (const plan::Output &output : program.outputs) {
    names.push_back(output.signature.name);
    if (flags.import.outputs.empty() || llvm::is_contained(flags.import.outputs, names.back()))
      chosen.push_back(output.signature);
  }
  for (const std::string &name : flags.import.outputs)
    if (!llvm::is_contained(names, name))
      return userError(flags.import.models.front(),
                       "the plan has no output '" + name + "', only " + quotedList(names),
                       "to read another value, give the model files in place of the plan");
  return chosen;
}

llvm::Error inferOnData(const RunFlags &flags) {
  if (job::isFirstRank())
    ALLOT_TRY(checkOutput(flags, "-o", flags.outputPath));
  ALLOT_TRY(checkOutputFormat(flags.outputPath, {}));
  if (flags.import.newHead && flags.weightsPath.empty())
    return usageError("--new-head", "the new layer has random weights, so its outputs would mean nothing",
                      "add the --weights that training wrote");
  ALLOT_ASSIGN(TrainedSource trained, TrainedSource::open(flags));
  ALLOT_ASSIGN(Preprocessing preprocessing,
               flags.data.ignoresMetadata ? Preprocessing() : trained.preprocessing());
  ALLOT_TRY(checkImageFlags(flags.data.images, preprocessing, "--ignore-metadata"));
  ALLOT_ASSIGN(DataSource source,
               openData(flags.data.arguments, {DataOptions::Inference, flags.data.images, preprocessing}));
  ALLOT_TRY(checkSparesData("-o", flags.outputPath, source));
  ALLOT_ASSIGN(plan::Plan plan, trained.plan ? std::move(*trained.plan) : compileFor(flags, source));
  ALLOT_TRY(trained.loadInto(plan, flags));
  if (auto untrained = plan.metadata.find(untrainedKey); untrained != plan.metadata.end())
    warn(untrained->second +
         " has not been trained: without --weights, it has the random ones of its --seed");
  ALLOT_ASSIGN(const plan::Program *program, programOf(plan, inferProgram, flags));
  ALLOT_ASSIGN(BoundProgram bound, bindProgram(source, plan, *program));
  const Dataset &data = bound.data;
  std::string variant = bound.program->name;
  ALLOT_ASSIGN(std::vector<plan::Signature> outputs, chooseOutputs(*bound.program, flags));
  for (plan::Signature &output : outputs)
    output = plan::withLengths(output, bound.lengths);
  ALLOT_TRY(job::requireSame("the number of rows", std::to_string(data.rowCount()),
                             "give every rank the same copy of the data"));
  ALLOT_TRY(checkOutputFormat(flags.outputPath, outputs));

  int64_t batch = batchOf(flags, plan);
  if (!flags.data.allowsPieces)
    ALLOT_TRY(checkRunsInPieces(*bound.program, data, batch));
  std::vector<Result> results;
  for (const plan::Signature &output : outputs) {
    if (data.rowCount() > batch && !rowAxis(output))
      return userError(
          data.path(),
          llvm::formatv("its {0} rows are more than the batch of {1}, and output '{2}' has no batch "
                        "axis to join the pieces along",
                        data.rowCount(), batch, output.name),
          llvm::formatv("compile with --batch {0}, or choose other outputs with --output", data.rowCount()));
    if (job::isFirstRank())
      results.emplace_back(output, data.rowCount());
  }

  ALLOT_ASSIGN(std::unique_ptr<Session> session, openLoadedSession(std::move(plan), flags));
  ALLOT_TRY(inferInBatches(*session, variant, data, batch,
                           [&](llvm::ArrayRef<int64_t> rows, const TensorMap &pieces) {
                             for (Result &result : results)
                               result.fill(rows, pieces.at(result.name()));
                             return llvm::Error::success();
                           }));

  if (!job::isFirstRank())
    return llvm::Error::success();
  TensorMap tensors;
  for (const Result &result : results)
    tensors[result.name()] = result.tensor();
  ALLOT_TRY(writeOutputs(tensors, flags.outputPath, source.rowNotes()));
  for (const auto &[name, tensor] : tensors)
    llvm::errs() << "Wrote '" << name << "', " << tensor.typeStr() << ", to " << flags.outputPath << ".\n";
  return llvm::Error::success();
}

void declareRunFlags(FlagList &list, RunFlags &flags) {
  declareDataFlags(list, flags.data, /*isTraining=*/false);
  list.value("-o", "FILE", "Where to write the outputs: safetensors, .npz, .npy or .csv",
             readText(flags.outputPath))
      .required();
  list.value("--output", "NAME", "Write this named value, in place of the outputs",
             readList(flags.import.outputs));
  declareSessionFlags(list, flags);
  declareSource(list, flags);
}

} // namespace

Action runCommand(FlagList &list) { return makeAction(list, inferOnData, declareRunFlags); }

} // namespace allot
