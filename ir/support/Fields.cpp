#include "ir/support/Fields.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {

Fields::Fields(const llvm::json::Value &value, std::string place, llvm::ArrayRef<llvm::StringRef> keys)
    : object(value.getAsObject()), where(std::move(place)) {
  if (!object) {
    fail("this is not an object", "write it in braces, with keys among " + llvm::join(keys, ", "));
    return;
  }
  std::vector<llvm::StringRef> unknown;
  for (const auto &[key, member] : *object)
    if (!llvm::is_contained(keys, llvm::StringRef(key)))
      unknown.emplace_back(key);
  if (!unknown.empty())
    fail("there is no key '" + *llvm::min_element(unknown) + "'", "use one of " + llvm::join(keys, ", "));
}

std::optional<llvm::StringRef> Fields::text(llvm::StringRef key) {
  const llvm::json::Value *value = find(key);
  if (value && !value->getAsString())
    refuse(key, "a text in quotes");
  return value ? value->getAsString() : std::nullopt;
}

std::optional<std::string> Fields::name(llvm::StringRef key) {
  std::optional<llvm::StringRef> value = text(key);
  return value ? std::optional(value->trim().lower()) : std::nullopt;
}

std::optional<int> Fields::integer(llvm::StringRef key, int least, int most) {
  const llvm::json::Value *value = find(key);
  if (!value)
    return std::nullopt;
  if (std::optional<int64_t> number = value->getAsInteger(); number && *number >= least && *number <= most)
    return static_cast<int>(*number);
  refuse(key, "a whole number from " + llvm::Twine(least) + " to " + llvm::Twine(most));
  return std::nullopt;
}

llvm::ArrayRef<llvm::json::Value> Fields::list(llvm::StringRef key) {
  const llvm::json::Value *value = find(key);
  if (const llvm::json::Array *array = value ? value->getAsArray() : nullptr)
    return {array->data(), array->size()};
  if (value)
    refuse(key, "a list in square brackets");
  return {};
}

void Fields::read(llvm::StringRef key, bool &target) {
  if (const llvm::json::Value *value = find(key); value && value->getAsBoolean())
    target = *value->getAsBoolean();
  else if (value)
    refuse(key, "true or false");
}

void Fields::read(llvm::StringRef key, double &target, double unit, bool mayBeZero) {
  // Beyond these, products of rates and sizes could overflow.
  constexpr double least = 1e-12, most = 1e12;
  const llvm::json::Value *value = find(key);
  if (!value)
    return;
  if (double number = value->getAsNumber().value_or(-1);
      (number >= least || (mayBeZero && number >= 0)) && number <= most)
    target = number * unit;
  else
    refuse(key, llvm::Twine(mayBeZero ? "0 or " : "") + "a positive number, without quotes or a unit");
}

void Fields::fail(const llvm::Twine &problem, const llvm::Twine &remedy) {
  if (!fault)
    fault = {problem.str(), remedy.str()};
}

void Fields::refuse(llvm::StringRef key, const llvm::Twine &wanted) {
  constexpr size_t mostShown = 60;
  const llvm::json::Value *value = find(key);
  std::string shown = value ? llvm::formatv("{0}", *value).str() : "missing";
  fail("'" + key + "' is " + (shown.size() > mostShown ? "wrong" : shown), "give " + wanted);
}

llvm::Error Fields::takeError() {
  return fault ? userError(where, fault->first, fault->second) : llvm::Error::success();
}

} // namespace allot
