#pragma once

#include "ir/support/Error.h"

#include <llvm/Support/JSON.h>

namespace allot {

/// Reads one object of a hand-written JSON file. The first fault is kept for `takeError`, and a read that
/// fails gives what an absent key would.
class Fields {
public:
  /// `place` starts each message. `keys` are all that the object may have.
  Fields(const llvm::json::Value &value, std::string place, llvm::ArrayRef<llvm::StringRef> keys);

  const std::string &place() const { return where; }
  const llvm::json::Value *find(llvm::StringRef key) const { return object ? object->get(key) : nullptr; }

  std::optional<llvm::StringRef> text(llvm::StringRef key);
  /// A text in lower case, without blanks around it.
  std::optional<std::string> name(llvm::StringRef key);
  std::optional<int> integer(llvm::StringRef key, int least, int most);
  llvm::ArrayRef<llvm::json::Value> list(llvm::StringRef key);
  /// These leave `target` alone if the key is absent. The file's number is in `unit`s.
  void read(llvm::StringRef key, bool &target);
  void read(llvm::StringRef key, double &target, double unit, bool mayBeZero = false);

  void fail(const llvm::Twine &problem, const llvm::Twine &remedy);
  /// Fails for the value of `key`, which should be `wanted`.
  void refuse(llvm::StringRef key, const llvm::Twine &wanted);
  llvm::Error takeError();

private:
  const llvm::json::Object *object;
  std::string where;
  std::optional<std::pair<std::string, std::string>> fault;
};

} // namespace allot
