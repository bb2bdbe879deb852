#include "passes/training/Recipe.h"

#include "ir/support/JsonNesting.h"
#include "passes/training/Optimizers.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/JSON.h>

#include <cmath>

namespace allot {
namespace {

constexpr int64_t formatVersion = 1;

/// Reads the members of one JSON object, and keeps the first fault.
class Members {
public:
  Members(const llvm::json::Value &value, std::string place, std::string &fault)
      : object(value.getAsObject()), place(std::move(place)), fault(fault) {
    if (!object)
      fail("", "is not an object", "write it in braces");
  }

  void fail(llvm::StringRef key, const llvm::Twine &problem, const llvm::Twine &remedy) {
    if (fault.empty())
      fault = llvm::toString(userError(placeOf(key), problem, remedy));
  }
  std::string placeOf(llvm::StringRef key) const { return key.empty() ? place : place + ": " + key.str(); }

  /// Null if the member is absent or null.
  const llvm::json::Value *find(llvm::StringRef key) {
    known.push_back(key);
    const llvm::json::Value *value = object ? object->get(key) : nullptr;
    return value && !value->getAsNull() ? value : nullptr;
  }

  std::optional<double> number(llvm::StringRef key, double below = INFINITY) {
    const llvm::json::Value *value = find(key);
    return value ? std::optional(numberIn(*value, key, below)) : std::nullopt;
  }
  double numberIn(const llvm::json::Value &value, llvm::StringRef key, double below = INFINITY) {
    double number = value.getAsNumber().value_or(-1);
    if (number >= 0 && number < below)
      return number;
    fail(key, "this value cannot be used",
         std::isinf(below) ? "give a number that is 0 or more"
                           : "give a number from 0 to below " + std::to_string(static_cast<int64_t>(below)));
    return 0;
  }

  bool truth(llvm::StringRef key) {
    const llvm::json::Value *value = find(key);
    if (value && !value->getAsBoolean())
      fail(key, "this value cannot be used", "give true or false");
    return value && value->getAsBoolean().value_or(false);
  }

  std::string text(llvm::StringRef key, llvm::StringRef otherwise) {
    const llvm::json::Value *value = find(key);
    return value ? textIn(*value, key) : otherwise.str();
  }
  std::string textIn(const llvm::json::Value &value, llvm::StringRef key) {
    if (!value.getAsString())
      fail(key, "this value cannot be used", "give a string");
    return value.getAsString().value_or("").str();
  }

  template <class Result>
  Result parsed(llvm::StringRef key, llvm::StringRef otherwise,
                llvm::Expected<Result> (*parse)(llvm::StringRef)) {
    llvm::Expected<Result> result = parse(text(key, otherwise));
    if (result)
      return *result;
    std::string message = llvm::toString(result.takeError());
    if (fault.empty())
      fault = place + ": " + llvm::StringRef(message).ltrim('-').str();
    return {};
  }

  llvm::ArrayRef<llvm::json::Value> list(llvm::StringRef key, bool isRequired) {
    const llvm::json::Value *value = find(key);
    const llvm::json::Array *items = value ? value->getAsArray() : nullptr;
    if (items && !items->empty())
      return {items->data(), items->size()};
    if (isRequired || (value && !items))
      fail(key, "this is missing, empty or no list", "give a list of one or more");
    return {};
  }

  /// A misspelt setting would otherwise train with its default.
  void refuseOthers() {
    std::vector<llvm::StringRef> others;
    if (object)
      for (const auto &member : *object)
        if (!llvm::is_contained(known, llvm::StringRef(member.first)))
          others.push_back(member.first);
    if (!others.empty())
      fail(*llvm::min_element(others), "there is no such setting", "use " + llvm::join(known, ", "));
  }

private:
  const llvm::json::Object *object;
  std::string place;
  std::string &fault;
  std::vector<llvm::StringRef> known;
};

/// The parser keeps the last of two members with one key, and so would drop the first in silence. `text` is
/// valid JSON.
std::optional<std::string> findRepeatedKey(llvm::StringRef text) {
  std::vector<llvm::StringSet<>> openObjects;
  llvm::StringRef lastString;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '{') {
      openObjects.emplace_back();
    } else if (text[at] == '}') {
      openObjects.pop_back();
    } else if (text[at] == '"') {
      size_t start = at++;
      while (text[at] != '"')
        at += text[at] == '\\' ? 2 : 1;
      lastString = text.slice(start, at + 1);
    } else if (text[at] == ':') {
      auto key = llvm::cantFail(llvm::json::parse<std::string>(lastString));
      if (!openObjects.back().insert(key).second)
        return key;
    }
  }
  return std::nullopt;
}

/// Empty if the group leaves it out.
OptimizerSetting::Values readSetting(Members &members, const OptimizerSetting &setting) {
  OptimizerSetting::Values values;
  if (setting.numberCount == 0) {
    values.push_back(members.truth(setting.key) ? 1 : 0);
  } else if (setting.numberCount == 1) {
    if (std::optional<double> number = members.number(setting.key, setting.below))
      values.push_back(*number);
  } else if (llvm::ArrayRef<llvm::json::Value> items = members.list(setting.key, false); items.size() == 2) {
    for (const llvm::json::Value &item : items)
      values.push_back(members.numberIn(item, setting.key, setting.below));
  } else if (!items.empty()) {
    members.fail(setting.key, "this value cannot be used", "give two numbers, such as [0.9, 0.999]");
  }
  return values;
}

OptimizerOptions readOptimizer(Members &members) {
  OptimizerOptions options{.kind = members.parsed("optimizer", "sgd", parseOptimizer)};
  options.learningRate = members.number("lr").value_or(options.learningRate);
  for (const OptimizerSetting &setting : allOptimizerSettings())
    if (OptimizerSetting::Values values = readSetting(members, setting); !values.empty())
      setting.set(options, values);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
    members.fail("nesterov", "it needs a momentum, and no dampening", "set those, or leave it out");
  // A recipe may spell out every setting, so only one that differs from its default is a slip.
  for (const OptimizerSetting &setting : allOptimizerSettings())
    if (setting.differsFromDefault(options) && !setting.isOfEveryOptimizer &&
        !hasSetting(options, setting.key))
      members.fail(setting.key, "only " + optimizersWith(setting.key) + " has this setting",
                   "leave it out, or change the optimizer");
  return options;
}

class RecipeReader {
public:
  void read(const llvm::json::Value &root, llvm::StringRef file, CompileOptions &options) {
    Members members(root, file.str(), fault);
    double version = members.number("version").value_or(0);
    if (version > formatVersion)
      members.fail("version", "this Allot reads recipes up to version " + llvm::Twine(formatVersion),
                   "upgrade Allot");
    else if (version != formatVersion)
      members.fail("version", "the recipe does not state its version", "add \"version\": 1");
    double accumulation = members.number("accumulate", INT32_MAX).value_or(1);
    if (accumulation < 1 || accumulation != std::floor(accumulation))
      members.fail("accumulate", "this value cannot be used", "give a whole number from 1 up");
    options.accumulation = static_cast<int64_t>(accumulation);
    options.objectives.clear();
    for (auto [index, item] : llvm::enumerate(members.list("objectives", true)))
      options.objectives.push_back(
          readObjective(Members(item, itemPlace(members, "objectives", index), fault)));
    members.refuseOthers();
  }

  std::string fault;

private:
  static std::string itemPlace(const Members &parent, llvm::StringRef key, size_t index) {
    return parent.placeOf(key) + "[" + std::to_string(index) + "]";
  }

  Objective readObjective(Members members) {
    Objective objective{.name = members.text("name", "")};
    if (llvm::StringRef(objective.name).contains('#') || !objectiveNames.insert(objective.name).second)
      members.fail("name", "'" + objective.name + "' is taken, or holds a '#'",
                   "give each objective its own plain name");
    objective.loss = members.parsed("loss", "output:loss", parseLoss);
    objective.keepsOutputs = members.truth("keep_outputs");
    objective.skipsNonFinite = members.truth("skip_non_finite");
    objective.clipNorm = members.number("clip_norm");
    llvm::StringSet<> parameters;
    for (auto [index, item] : llvm::enumerate(members.list("groups", true)))
      objective.groups.push_back(
          readGroup(Members(item, itemPlace(members, "groups", index), fault), parameters));
    members.refuseOthers();
    return objective;
  }

  ParameterGroup readGroup(Members members, llvm::StringSet<> &taken) {
    ParameterGroup group{.name = members.text("name", "")};
    if (group.name.empty() || !groupNames.insert(group.name).second)
      members.fail("name", "this is missing or taken", "give each group of the recipe its own name");
    for (const llvm::json::Value &item : members.list("parameters", false))
      if (!taken.insert(group.parameters.emplace_back(members.textIn(item, "parameters"))).second)
        members.fail("parameters", "the objective already trains '" + group.parameters.back() + "'",
                     "list each parameter once");
    group.optimizer = readOptimizer(members);
    group.hasOwnControls = true;
    members.refuseOthers();
    return group;
  }

  llvm::StringSet<> objectiveNames, groupNames;
};

} // namespace

llvm::Error readRecipe(llvm::StringRef text, llvm::StringRef file, CompileOptions &options) {
  if (nestsTooDeeply(text))
    return userError(file, "this nests far deeper than a recipe", "see docs/training.md");
  llvm::Expected<llvm::json::Value> root = llvm::json::parse(text);
  if (!root)
    return userError(file, "this is not JSON: " + llvm::toString(root.takeError()), "see docs/training.md");
  if (std::optional<std::string> key = findRepeatedKey(text))
    return userError(file, "an object has the key '" + *key + "' twice", "keep one, or join their lists");
  RecipeReader reader;
  reader.read(*root, file, options);
  if (!reader.fault.empty())
    return llvm::createStringError(reader.fault);
  return llvm::Error::success();
}

} // namespace allot
