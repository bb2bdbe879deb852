#include "ir/support/Names.h"

#include <llvm/ADT/StringExtras.h>

namespace allot {

std::string quotedList(llvm::ArrayRef<std::string> names) {
  constexpr size_t mostShown = 12;
  if (names.empty())
    return "none";
  std::string text = "'" + llvm::join(names.take_front(mostShown), "', '") + "'";
  return names.size() > mostShown ? text + " and " + std::to_string(names.size() - mostShown) + " more"
                                  : text;
}

} // namespace allot
