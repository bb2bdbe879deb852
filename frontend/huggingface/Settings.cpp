#include "frontend/huggingface/Settings.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot::frontend {

static std::vector<llvm::StringRef> keysOf(const llvm::json::Value &value) {
  std::vector<llvm::StringRef> keys = {"model_type"};
  if (const llvm::json::Object *object = value.getAsObject())
    for (const auto &member : *object)
      keys.emplace_back(member.first);
  return keys;
}

Settings::Settings(llvm::json::Value &value, std::string place)
    : Fields(value, std::move(place), keysOf(value)) {
  llvm::json::Object *members = value.getAsObject();
  if (!members)
    return;
  for (const auto &[key, member] : *members)
    if (member.getAsNull())
      nulls.push_back(key.str());
  for (const std::string &key : nulls)
    members->erase(key);
}

double Settings::probability(llvm::StringRef key, double absent) {
  double value = number(key, absent, /*mayBeZero=*/true);
  if (value >= 1)
    refuse(key, "a probability below 1");
  return value;
}

void Settings::refuseSetting(llvm::StringRef key, llvm::StringRef implemented) {
  const llvm::json::Value *value = find(key);
  bool isShort = value && !value->getAsObject();
  fail("the setting '" + key + "'" + (isShort ? llvm::formatv(" of {0}", *value).str() : "") +
           " is not implemented" + (implemented.empty() ? "" : "; only " + implemented.str() + " is"),
       "load the model in PyTorch, and train it there with Allot or write it with allot.save_model");
}

} // namespace allot::frontend
