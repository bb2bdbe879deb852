#include "runtime/training/RunIdentity.h"

#include "runtime/weights/Snapshot.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

namespace allot {
namespace {

constexpr const char *dataKey = "train.data", *ownWeightsKey = "train.model_weights",
                     *givenWeightsKey = "train.given_weights";

/// Of the plan's weights, whose values `valueOf` gives one at a time.
llvm::Expected<std::string>
fingerprintOf(const plan::Plan &plan,
              llvm::function_ref<llvm::Expected<Blob>(const plan::Variable &)> valueOf) {
  std::map<std::string, uint64_t> digests;
  for (const plan::Variable &variable : plan.variables)
    if (isWeight(variable.role)) {
      ALLOT_ASSIGN(Blob value, valueOf(variable));
      // A plan may leave zeros out.
      if (llvm::any_of(value.bytes(), [](uint8_t byte) { return byte != 0; }))
        digests[variable.signature.name] = llvm::xxh3_64bits(value.bytes());
    }
  std::string text;
  for (const auto &[name, digest] : digests)
    text += name + '\0' + std::to_string(digest) + '\0';
  return llvm::utohexstr(llvm::xxh3_64bits(text), /*LowerCase=*/true, /*Width=*/16);
}

std::string firstWeightsIn(const Metadata &notes) {
  auto found = notes.find(notes.contains(givenWeightsKey) ? givenWeightsKey : ownWeightsKey);
  return found == notes.end() ? "" : found->second;
}

} // namespace

llvm::Expected<RunIdentity> RunIdentity::of(const Session &session, const Dataset &data) {
  RunIdentity identity;
  identity.seed = session.seed();
  ALLOT_ASSIGN(identity.data, data.fingerprint());
  for (const auto &[key, value] : session.plan().metadata)
    if (key.starts_with(settingPrefix))
      identity.settings[key] = value;
  ALLOT_ASSIGN(identity.firstWeights, fingerprintOf(session.plan(), [](const plan::Variable &variable) {
                 return variable.initial.load();
               }));
  return identity;
}

/// A model's own weights say nothing if the run began from others, or if another seed has drawn them.
bool RunIdentity::leavesWeightsTo(const Metadata &notes, const Session &restored) const {
  return !areWeightsGiven && (notes.contains(givenWeightsKey) || seed != restored.seed());
}

llvm::Expected<std::vector<std::string>> RunIdentity::differencesFrom(const Metadata &notes,
                                                                      Session &restored) const {
  std::vector<std::string> differences;
  for (const auto &[key, now] : settings)
    if (auto before = notes.find(key); before != notes.end() && before->second != now)
      differences.push_back("it had " + before->second + ", and this run has " + now);
  if (isSeedGiven && seed != restored.seed())
    differences.push_back(
        llvm::formatv("it had --seed {0}, and this run has --seed {1}", restored.seed(), seed));
  std::string before = firstWeightsIn(notes);
  if (before.empty() || before == firstWeights || leavesWeightsTo(notes, restored))
    return differences;
  // A command that replaces its own --weights gives the checkpoint's weights when it is repeated.
  auto restoredValueOf = [&](const plan::Variable &variable) -> llvm::Expected<Blob> {
    ALLOT_ASSIGN(HostTensor value, restored.readVariable(variable.signature.name));
    return value.data;
  };
  ALLOT_ASSIGN(std::string saved, fingerprintOf(restored.plan(), restoredValueOf));
  if (saved != firstWeights)
    differences.emplace_back("it began from other weights");
  return differences;
}

void RunIdentity::inherit(const Metadata &notes, const Session &restored) {
  if (leavesWeightsTo(notes, restored)) {
    firstWeights = firstWeightsIn(notes);
    areWeightsGiven = notes.contains(givenWeightsKey);
  }
  for (const auto &[key, value] : notes)
    if (key.starts_with(settingPrefix))
      settings.try_emplace(key, value);
}

bool RunIdentity::hasDataOf(const Metadata &notes) const {
  auto saved = notes.find(dataKey);
  return saved == notes.end() || isSameData(saved->second, data);
}

Metadata RunIdentity::toNotes() const {
  Metadata notes = settings;
  notes[dataKey] = data;
  notes[areWeightsGiven ? givenWeightsKey : ownWeightsKey] = firstWeights;
  return notes;
}

} // namespace allot
