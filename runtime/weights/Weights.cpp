#include "runtime/weights/Weights.h"

#include "ir/support/Names.h"
#include "runtime/data/Dataset.h"
#include "runtime/data/Preprocessing.h"
#include "runtime/weights/Checkpoint.h"
#include "runtime/weights/WeightNames.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

namespace allot {
namespace {

constexpr llvm::StringLiteral tablePrefix = "table.";

std::string digestOf(llvm::ArrayRef<uint8_t> bytes) { return llvm::utohexstr(llvm::xxh3_64bits(bytes)); }

/// Whether the values follow from the shape, as those of a counter, of position ids and of a causal mask do.
/// Exporters fold such tensors away, and no training changes what they mean.
bool followsFromShape(const HostTensor &table) {
  int64_t width = table.shape.empty() ? 1 : table.shape.back();
  auto isEverywhere = [&](auto valueAt) {
    return llvm::all_of(llvm::seq(table.elementCount()),
                        [&](int64_t position) { return table.at(position).integer == valueAt(position); });
  };
  return isEverywhere([&](int64_t) { return table.at(0).integer; }) ||
         isEverywhere([&](int64_t position) { return position % width; }) ||
         isEverywhere(
             [&](int64_t position) -> int64_t { return position % width <= position / width % width; });
}

/// PyTorch's BatchNorm counts its batches, and exporters drop the count.
bool isBatchCounter(llvm::StringRef name) { return name.ends_with("num_batches_tracked"); }

/// Old versions of transformers saved GPT-2's causal mask and Llama's rotary frequencies, and new ones ignore
/// them.
bool isDerivedBuffer(llvm::StringRef name, llvm::ArrayRef<int64_t> shape) {
  return (name.ends_with(".attn.bias") && shape.size() == 4) ||
         (name.ends_with(".attn.masked_bias") && shape.empty()) || name.ends_with(".rotary_emb.inv_freq");
}

/// Gives each of a plan's weights its tensor from the files.
class WeightLoader {
public:
  WeightLoader(plan::Plan &plan, llvm::StringRef path, const WeightsOptions &options)
      : plan(plan), path(path), options(options) {
    for (plan::Variable &variable : plan.variables)
      if (isWeight(variable.role))
        byName[variable.signature.name] = &variable;
    for (plan::Variable &variable : plan.variables)
      for (const std::string &alias : variable.aliases)
        byName.try_emplace(alias, &variable);
  }

  llvm::Error load(llvm::ArrayRef<TensorFile> files) {
    for (const TensorFile &file : files)
      ALLOT_TRY(addKeysOf(file));
    llvm::StringSet<> names(llvm::from_range, llvm::make_first_range(byName));
    auto keys = llvm::to_vector_of<std::string>(llvm::make_first_range(holders));
    Renaming renaming = chooseRenaming(keys, names);
    for (llvm::StringRef key : llvm::make_first_range(plan.metadata))
      if (key.consume_front(tablePrefix))
        names.insert(key);
    std::vector<std::string> unknown;
    for (const std::string &key : keys) {
      std::string name = renaming.nameFor(key, names);
      if (byName.contains(name))
        ALLOT_TRY(take(key, *byName[name]));
      else if (name.empty())
        unknown.push_back(key);
      else if (!isBatchCounter(key))
        ALLOT_TRY(compareTable(key, name));
    }
    llvm::erase_if(unknown, [&](const std::string &key) { return isNeedless(key); });
    ALLOT_TRY(reportMismatches(unknown));

    if (renaming.isUnusual())
      warn(renaming.added.empty()
               ? "its names match the model's without the leading '" + renaming.dropped + "'"
               : "its names match the model's after a leading '" + renaming.added + "'");
    for (const auto &[name, value] : taken)
      byName[name]->initial = value.data;
    plan.metadata.erase(untrainedKey);
    for (const TensorFile &file : files)
      adoptPreprocessing(plan.metadata, file.metadata());
    // A layer of another shape is taken for a new head, which the old classes do not describe.
    if (!misshapen.empty())
      plan.metadata.erase(classNamesKey);
    return llvm::Error::success();
  }

private:
  struct Taken {
    std::string key;
    Blob data;
  };

  void warn(const std::string &message) const {
    if (options.warn)
      options.warn(path + ": " + message);
  }

  llvm::Error addKeysOf(const TensorFile &file) {
    ALLOT_TRY(verifyIfCheckpoint(file));
    for (const std::string &key : llvm::make_first_range(file.shapes()))
      if (auto [holder, isNew] = holders.try_emplace(key, &file); !isNew)
        return userError(path, "'" + key + "' is in both " + holder->second->path() + " and " + file.path(),
                         "save the model again, into an empty folder");
    return llvm::Error::success();
  }

  llvm::Error compareTable(const std::string &key, const std::string &name) {
    ALLOT_ASSIGN(StoredTensor stored, holders[key]->get(key, ElementType::I64));
    if (digestOf(stored.as(ElementType::I64).data.bytes()) != plan.metadata.at(tablePrefix.str() + name))
      changedTables.push_back(key);
    return llvm::Error::success();
  }

  llvm::Error take(const std::string &key, const plan::Variable &variable) {
    const plan::Signature &signature = variable.signature;
    const TensorFile &file = *holders[key];
    ALLOT_ASSIGN(StoredTensor stored, file.get(key, signature.type));
    if (auto shape = shapeAt(signature, 1); stored.shape != shape) {
      misshapen.emplace(signature.name,
                        llvm::formatv("{0}: its shape is {1}, but the model's is {2}", file.placeOf(key),
                                      formatShape(stored.shape), formatShape(shape)));
      return llvm::Error::success();
    }
    Blob data = stored.as(signature.type).data;
    auto [earlier, isFirst] = taken.try_emplace(signature.name, key, data);
    if (isFirst)
      return llvm::Error::success();
    ALLOT_ASSIGN(Blob first, earlier->second.data.load());
    ALLOT_ASSIGN(Blob second, data.load());
    if (first == second)
      return llvm::Error::success();
    return userError(
        path, "'" + earlier->second.key + "' and '" + key + "' differ, but are one tensor in the model",
        "part them with --untie, or export the model for training; see docs/onnx.md");
  }

  /// Of a tensor that the model lacks: whether it is a checkpoint's optimizer state, a table of integers that
  /// says nothing, or a second copy of a tied matrix.
  bool isNeedless(const std::string &key) const {
    const TensorFile &file = *holders.at(key);
    if (isBatchCounter(key) || isOptimizerState(file, key) || isDerivedBuffer(key, file.shapes().at(key)))
      return true;
    if (std::optional<StoredType> type = file.typeOf(key);
        type == StoredType::I64 || type == StoredType::Bool) {
      std::optional<StoredTensor> table = llvm::expectedToOptional(file.get(key, ElementType::I64));
      return table && followsFromShape(table->as(ElementType::I64));
    }
    const std::vector<int64_t> &shape = file.shapes().at(key);
    std::optional<StoredTensor> stored =
        shape.size() == 2 ? llvm::expectedToOptional(file.get(key, ElementType::F32)) : std::nullopt;
    auto loaded = [](const Blob &blob) { return llvm::expectedToOptional(blob.load()).value_or(Blob()); };
    Blob data = stored ? loaded(stored->as(ElementType::F32).data) : Blob();
    llvm::ArrayRef<uint8_t> bytes = data.bytes();
    if (bytes.empty() || bytes.drop_front(sizeof(float)) == bytes.drop_back(sizeof(float)))
      return false;
    return llvm::any_of(llvm::make_second_range(taken), [&](const Taken &other) {
      return holders.at(other.key)->shapes().at(other.key) == shape && loaded(other.data) == data;
    });
  }

  llvm::Error reportMismatches(llvm::ArrayRef<std::string> unknown) const {
    std::vector<std::string> missing, problems;
    for (const auto &[name, variable] : byName)
      if (name == variable->signature.name && variable->role != VariableRole::Buffer &&
          !isBatchCounter(name) && !taken.contains(name) && !misshapen.contains(name))
        missing.push_back(name);
    if (!unknown.empty())
      problems.push_back("the model has no " + quotedList(unknown));
    if (!missing.empty())
      problems.push_back("the file has no " + quotedList(missing));
    if (!changedTables.empty())
      problems.push_back("the model has other integers built in for " + quotedList(changedTables));
    if (options.partial && !misshapen.empty())
      problems.push_back("the shapes differ for " +
                         quotedList(llvm::to_vector_of<std::string>(llvm::make_first_range(misshapen))));

    if (options.partial && !taken.empty()) {
      if (!problems.empty())
        warn("some weights were not loaded: " + llvm::join(problems, "; "));
      return llvm::Error::success();
    }
    std::string orPart = taken.empty() ? "" : "; or load those that fit with --partial-weights";
    if (!changedTables.empty())
      return userError(path, "the weights do not match the model: " + llvm::join(problems, "; "),
                       "export the model again, with these weights loaded");
    if (!problems.empty())
      return userError(
          path, "the weights do not match the model: " + llvm::join(problems, "; "),
          "use weights saved from this model, under the names that `allot inspect` shows (an export "
          "for inference renames some)" +
              orPart);
    if (!misshapen.empty())
      return userError("", misshapen.begin()->second, "use weights saved from this model" + orPart);
    return llvm::Error::success();
  }

  plan::Plan &plan;
  std::string path;
  const WeightsOptions &options;
  /// Aliases included.
  std::map<std::string, plan::Variable *> byName;
  std::map<std::string, const TensorFile *> holders;
  /// These go by the variables' own names.
  std::map<std::string, Taken> taken;
  std::map<std::string, std::string> misshapen;
  std::vector<std::string> changedTables;
};

} // namespace

void recordTable(plan::Plan &plan, const std::string &name, llvm::ArrayRef<int64_t> values) {
  plan.metadata[tablePrefix.str() + name] =
      digestOf({reinterpret_cast<const uint8_t *>(values.data()), values.size() * sizeof(int64_t)});
}

llvm::Error loadWeights(plan::Plan &plan, const WeightFiles &files, const WeightsOptions &options) {
  return WeightLoader(plan, files.path, options).load(files.parts);
}

llvm::Error loadWeights(plan::Plan &plan, llvm::StringRef path, const WeightsOptions &options) {
  ALLOT_ASSIGN(WeightFiles files, WeightFiles::open(path));
  return loadWeights(plan, files, options);
}

void adoptPreprocessing(Metadata &metadata, const Metadata &source) {
  auto isRecord = [](const auto &entry) { return Preprocessing::isKey(entry.first); };
  if (llvm::none_of(source, isRecord))
    return;
  std::erase_if(metadata, isRecord);
  llvm::copy_if(source, std::inserter(metadata, metadata.end()), isRecord);
}

} // namespace allot
