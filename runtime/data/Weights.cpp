#include "runtime/data/Weights.h"

#include "ir/support/Names.h"
#include "runtime/data/Checkpoint.h"
#include "runtime/data/Dataset.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

/// PyTorch's BatchNorm counts its batches, and exporters drop the count.
bool isBatchCounter(llvm::StringRef name) { return name.ends_with("num_batches_tracked"); }

struct Matching {
  /// The file's name for each weight that it holds.
  std::map<std::string, std::string> keys;
  std::vector<std::string> unknownKeys;
};

Matching matchKeys(const TensorFile &file, const std::map<std::string, plan::Variable *> &weights,
                   llvm::StringRef prefix) {
  Matching matching;
  for (const std::string &key : llvm::make_first_range(file.shapes())) {
    llvm::StringRef name = key;
    name.consume_front(prefix);
    bool matched = weights.contains(name.str()) && matching.keys.emplace(name, key).second;
    if (!matched && !isBatchCounter(name) && !isOptimizerState(file, key))
      matching.unknownKeys.push_back(key);
  }
  return matching;
}

} // namespace

llvm::Error loadWeights(plan::Plan &plan, llvm::StringRef path) {
  ALLOT_ASSIGN(TensorFile file, TensorFile::open(path, "weights"));
  ALLOT_TRY(verifyIfCheckpoint(file));
  std::map<std::string, plan::Variable *> weights;
  for (plan::Variable &variable : plan.variables)
    if (isWeight(variable.role))
      weights[variable.signature.name] = &variable;

  // The model may itself have a part called "module", so the prefix goes only if that matches more.
  Matching matching = matchKeys(file, weights, "");
  if (Matching unwrapped = matchKeys(file, weights, "module."); unwrapped.keys.size() > matching.keys.size())
    matching = std::move(unwrapped);

  std::vector<std::string> missing, problems;
  for (const auto &[name, variable] : weights)
    if (variable->role != VariableRole::Buffer && !isBatchCounter(name) && !matching.keys.contains(name))
      missing.push_back(name);
  if (!matching.unknownKeys.empty())
    problems.push_back("the model has no " + quotedList(matching.unknownKeys));
  if (!missing.empty())
    problems.push_back("the file has no " + quotedList(missing));
  if (!problems.empty())
    return userError(path, "the weights do not match the model: " + llvm::join(problems, "; "),
                     "use weights saved from this model, or rename them as `allot inspect` shows");

  TensorMap values;
  for (const auto &[name, key] : matching.keys) {
    const plan::Signature &signature = weights[name]->signature;
    ALLOT_ASSIGN(StoredTensor stored, file.get(key, signature.type));
    if (auto shape = shapeAt(signature, 1); stored.shape != shape)
      return userError(path + ": tensor '" + key + "'",
                       llvm::formatv("its shape is {0}, but the model's is {1}", formatShape(stored.shape),
                                     formatShape(shape)),
                       "use weights saved from this model");
    values[name] = stored.as(signature.type);
  }
  for (const auto &[name, value] : values)
    weights[name]->initial = value.data;
  return llvm::Error::success();
}

llvm::Expected<TensorMap> readWeights(Session &session) {
  TensorMap weights;
  for (const plan::Variable &variable : session.plan().variables) {
    if (!isWeight(variable.role))
      continue;
    ALLOT_ASSIGN(weights[variable.signature.name], session.readVariable(variable.signature.name));
  }
  return weights;
}

} // namespace allot
