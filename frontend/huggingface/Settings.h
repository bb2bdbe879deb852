#pragma once

#include "ir/support/Fields.h"

namespace allot::frontend {

/// An object of a config.json. As in transformers, it may have any keys, and null is as good as no value.
class Settings : public Fields {
public:
  /// Removes the nulls from `value`, which must outlive this.
  Settings(llvm::json::Value &value, std::string place);

  /// Whether the key was there, with the value null.
  bool isNull(llvm::StringRef key) const { return llvm::is_contained(nulls, key); }
  int64_t count(llvm::StringRef key, int64_t absent, int most = 1 << 24) {
    return integer(key, 1, most).value_or(absent);
  }
  double number(llvm::StringRef key, double absent, bool mayBeZero = false) {
    read(key, absent, 1, mayBeZero);
    return absent;
  }
  bool flag(llvm::StringRef key, bool absent) {
    read(key, absent);
    return absent;
  }
  double probability(llvm::StringRef key, double absent);

  /// Fails for a setting that Allot does not implement. `implemented` lists the values that it does.
  void refuseSetting(llvm::StringRef key, llvm::StringRef implemented = "");

private:
  std::vector<std::string> nulls;
};

} // namespace allot::frontend
