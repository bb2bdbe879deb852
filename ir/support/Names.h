#pragma once

#include <llvm/ADT/ArrayRef.h>

#include <string>

namespace allot {

/// For messages: "'a', 'b' and 12 more", or "none".
std::string quotedList(llvm::ArrayRef<std::string> names);

} // namespace allot
