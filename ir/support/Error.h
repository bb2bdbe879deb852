#pragma once

#include <llvm/ADT/Twine.h>
#include <llvm/Support/Error.h>

/// Returns from the enclosing function if `expression`, an llvm::Error, failed.
#define ALLOT_TRY(expression)                                                                                \
  do {                                                                                                       \
    if (llvm::Error allotFailure = (expression))                                                             \
      return allotFailure;                                                                                   \
  } while (false)

/// Declares or assigns `target` from an llvm::Expected, or returns its error from the enclosing function.
#define ALLOT_ASSIGN(target, expression)                                                                     \
  ALLOT_ASSIGN_VIA(ALLOT_JOIN(allotResult, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ALLOT_ASSIGN_VIA(result, target, expression)                                                         \
  auto result = (expression);                                                                                \
  if (!result)                                                                                               \
    return result.takeError();                                                                               \
  target = std::move(*result)
// NOLINTEND(bugprone-macro-parentheses)
#define ALLOT_JOIN(a, b) ALLOT_JOIN_EXPANDED(a, b)
#define ALLOT_JOIN_EXPANDED(a, b) a##b

namespace allot {

/// The one shape of every message: "place: problem", then "  fix: remedy" on a line of its own.
/// `place` starts with the file or flag at fault. An empty place or remedy is left out.
llvm::Error userError(const llvm::Twine &place, const llvm::Twine &problem, const llvm::Twine &remedy);

/// A broken invariant of ours that is cheaper to report than to prove impossible.
llvm::Error internalError(const llvm::Twine &problem);

} // namespace allot
