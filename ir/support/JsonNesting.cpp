#include "ir/support/JsonNesting.h"

namespace allot {

bool nestsTooDeeply(llvm::StringRef json, int deepest) {
  int depth = 0;
  bool isInString = false;
  for (size_t i = 0; i < json.size() && depth <= deepest; ++i) {
    if (isInString && json[i] == '\\')
      ++i;
    else if (json[i] == '"')
      isInString = !isInString;
    else if (!isInString)
      depth += (json[i] == '[' || json[i] == '{') - (json[i] == ']' || json[i] == '}');
  }
  return depth > deepest;
}

} // namespace allot
