#include "runtime/weights/Checkpoint.h"

#include "ir/support/Names.h"
#include "runtime/data/Dataset.h"
#include "runtime/data/Safetensors.h"
#include "runtime/distributed/Job.h"
#include "runtime/weights/Snapshot.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/xxhash.h>

#include <charconv>
#include <cmath>

namespace allot {
namespace {

constexpr int currentVersion = 1;
constexpr const char *versionKey = "allot.checkpoint", *checksumKey = "allot.checksum";
constexpr const char *stepKey = "allot.step", *seedKey = "allot.seed";
constexpr llvm::StringLiteral ownPrefix = "allot.", controlPrefix = "allot.control.";
constexpr llvm::StringLiteral useAnother = "use an earlier checkpoint, or copy this one again";

bool isSaved(const plan::Variable &variable) { return variable.role != VariableRole::Constant; }

/// It is zero between updates and is then left out, so that a run may carry on with or without accumulation.
bool isGradientSum(const plan::Variable &variable) {
  return variable.role == VariableRole::OptimizerState &&
         variable.signature.name.starts_with("optimizer.gradient");
}

/// By tensor, the hash of its bytes.
using Digests = std::map<std::string, uint64_t>;

std::string checksumOf(const Digests &digests, const Metadata &metadata) {
  std::string text;
  for (const auto &[name, digest] : digests)
    text += name + '\0' + std::to_string(digest) + '\0';
  for (const auto &[key, value] : metadata)
    if (key != checksumKey)
      text += key + '\0' + value + '\0';
  return llvm::utohexstr(llvm::xxh3_64bits(text), /*LowerCase=*/true, /*Width=*/16);
}

HostTensor zerosLike(const plan::Signature &signature) {
  HostTensor zeros{signature.type, shapeAt(signature, 1)};
  zeros.data =
      Blob::lazy(zeros.elementCount() * sizeInBytes(zeros.type), [](auto bytes) { llvm::fill(bytes, 0); });
  return zeros;
}

llvm::Error mismatchError(const TensorFile &file, const llvm::Twine &problem) {
  return userError(
      file.path(), "the checkpoint is of another model or optimizer: " + problem,
      "use the model, --optimizer, --momentum and --freeze that it was saved with; or start a new "
      "run from its weights, with --weights");
}

/// The value of each variable, all checked.
llvm::Expected<TensorMap> valuesIn(const TensorFile &file, const plan::Plan &plan) {
  TensorMap values;
  std::vector<std::string> missing, unknown;
  for (const plan::Variable &variable : llvm::make_filter_range(plan.variables, isSaved)) {
    const plan::Signature &signature = variable.signature;
    HostTensor value = zerosLike(signature);
    if (file.shapes().contains(signature.name)) {
      ALLOT_ASSIGN(StoredTensor stored, file.get(signature.name, signature.type));
      if (stored.shape != value.shape)
        return mismatchError(file, llvm::formatv("'{0}' is {1} there, and {2} here", signature.name,
                                                 formatShape(stored.shape), formatShape(value.shape)));
      value = stored.as(signature.type);
    } else if (!isGradientSum(variable)) {
      missing.push_back(signature.name);
    }
    values[signature.name] = std::move(value);
  }
  for (const std::string &name : llvm::make_first_range(file.shapes()))
    if (!values.contains(name))
      unknown.push_back(name);
  if (!missing.empty())
    return mismatchError(file, "it has no " + quotedList(missing));
  if (!unknown.empty())
    return mismatchError(file, "this plan has no " + quotedList(unknown));
  return values;
}

} // namespace

std::string formatExactly(double value) {
  char text[32];
  return {text, std::to_chars(std::begin(text), std::end(text), value).ptr};
}

bool parseFinite(llvm::StringRef text, double &value) {
  auto [end, code] = std::from_chars(text.begin(), text.end(), value);
  return code == std::errc() && end == text.end() && std::isfinite(value);
}

llvm::Error clearGradientSums(Session &session) {
  for (const plan::Variable &variable : llvm::make_filter_range(session.plan().variables, isGradientSum))
    ALLOT_TRY(session.writeVariable(variable.signature.name, zerosLike(variable.signature)));
  return llvm::Error::success();
}

llvm::Expected<Checkpoint> takeCheckpoint(Session &session, const Metadata &notes) {
  Checkpoint checkpoint{.metadata = notes};
  Digests digests;
  for (const auto &[key, value] : notes)
    if (key.starts_with(ownPrefix) || !llvm::json::isUTF8(key) || !llvm::json::isUTF8(value))
      return userError("note '" + key + "'", "a checkpoint cannot hold this",
                       "use UTF-8, and a key that does not start with 'allot.'");
  for (const plan::Variable &variable : llvm::make_filter_range(session.plan().variables, isSaved)) {
    const std::string &name = variable.signature.name;
    ALLOT_ASSIGN(HostTensor value, readForSaving(session, variable));
    if (!isGradientSum(variable) ||
        llvm::any_of(value.data.bytes(), [](uint8_t byte) { return byte != 0; })) {
      digests[name] = llvm::xxh3_64bits(value.data.bytes());
      checkpoint.tensors[name] = viewVariable(session, variable);
    }
  }
  Metadata &metadata = checkpoint.metadata;
  metadata[versionKey] = std::to_string(currentVersion);
  metadata[stepKey] = std::to_string(session.step());
  metadata[seedKey] = std::to_string(session.seed());
  // The scale of the loss belongs to how a plan accumulates, and not to the state of training.
  for (const auto &[name, value] : session.controls())
    if (name != lossScaleInput)
      metadata[controlPrefix.str() + name] = formatExactly(value);
  metadata[checksumKey] = checksumOf(digests, metadata);
  return checkpoint;
}

llvm::Error saveCheckpoint(Session &session, llvm::StringRef path, const Metadata &notes) {
  ALLOT_ASSIGN(Checkpoint checkpoint, takeCheckpoint(session, notes));
  auto write = [&] {
    if (uint64_t sizeBytes = 0;
        !llvm::sys::fs::file_size(path, sizeBytes) && sizeBytes > 0 && !isCheckpoint(path))
      return userError(path, "it exists and is no checkpoint, so it was not replaced",
                       "remove it, or name another file");
    return writeSafetensors(checkpoint.tensors, path, checkpoint.metadata);
  };
  ALLOT_ASSIGN(std::string failure, onFirstRank(session, write));
  return failure.empty() ? llvm::Error::success() : userError("", failure, "");
}

bool isCheckpoint(llvm::StringRef path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return false;
  std::optional<TensorFile> file = llvm::expectedToOptional(TensorFile::open(path, "checkpoint"));
  return file && file->metadata().contains(versionKey);
}

bool isOptimizerState(const TensorFile &file, llvm::StringRef name) {
  if (!file.metadata().contains(versionKey) || !name.consume_front("optimizer."))
    return false;
  // The parameter follows the kind of state and the objective, whose name may have dots of its own.
  while (!(name = name.split('.').second).empty())
    if (file.shapes().contains(name.str()))
      return true;
  return false;
}

llvm::Error verifyIfCheckpoint(const TensorFile &file) {
  const Metadata &metadata = file.metadata();
  if (!metadata.contains(versionKey))
    return llvm::Error::success();
  if (int version = 0; llvm::to_integer(metadata.at(versionKey), version, 10) && version > currentVersion)
    return userError(file.path(),
                     llvm::formatv("the checkpoint is of version {0}, and this Allot reads up to {1}",
                                   version, currentVersion),
                     "use a newer Allot");
  if (!metadata.contains(checksumKey))
    return llvm::Error::success();
  Digests digests;
  for (const std::string &name : llvm::make_first_range(file.shapes())) {
    ALLOT_ASSIGN(StoredTensor stored, file.get(name, ElementType::F64));
    ALLOT_TRY(stored.loadIntoMemory());
    digests[name] = llvm::xxh3_64bits(stored.data.bytes());
  }
  if (checksumOf(digests, metadata) != metadata.at(checksumKey))
    return userError(file.path(), "the checkpoint is damaged: its checksum does not match", useAnother);
  return llvm::Error::success();
}

llvm::Expected<Metadata> loadCheckpoint(Session &session, llvm::StringRef path) {
  ALLOT_ASSIGN(TensorFile file, TensorFile::open(path, "checkpoint"));
  return loadCheckpoint(session, file);
}

llvm::Expected<Metadata> loadCheckpoint(Session &session, const TensorFile &file) {
  const std::string &path = file.path();
  if (!file.metadata().contains(versionKey))
    return userError(path, "this is not a checkpoint", "to start a new run from weights, use --weights");
  ALLOT_TRY(verifyIfCheckpoint(file));

  Metadata notes = file.metadata();
  int64_t step = 0, seed = 0;
  bool isValid =
      llvm::to_integer(notes[stepKey], step, 10) && step >= 0 && llvm::to_integer(notes[seedKey], seed, 10);
  // A plan that never counted its updates apart made one in each step.
  Session::Controls controls{{updatesInput.str(), static_cast<double>(step)}};
  for (const auto &[key, text] : notes)
    if (llvm::StringRef name = key; name.consume_front(controlPrefix))
      isValid &= parseFinite(text, controls[name.str()]);
  if (!isValid)
    return userError(path, "the checkpoint is damaged: its step, its seed or a control is not a number",
                     useAnother);
  ALLOT_ASSIGN(TensorMap values, valuesIn(file, session.plan()));

  for (const auto &[name, value] : values) {
    ALLOT_ASSIGN(Blob data, value.data.load());
    ALLOT_TRY(session.writeVariable(name, {value.type, value.shape, data}));
  }
  for (const auto &[name, value] : controls)
    if (session.controls().contains(name))
      ALLOT_TRY(session.setControl(name, value));
  session.setStep(step);
  session.setSeed(seed);
  std::erase_if(notes, [](const auto &note) { return note.first.starts_with(ownPrefix); });
  return notes;
}

} // namespace allot
