#pragma once

#include "ir/graph/Type.h"

namespace allot {

/// Neighbouring axes of one shape that hold the same elements as neighbouring axes of another.
struct ReshapeGroup {
  llvm::SmallVector<int, 4> from, to;
};

/// The finest such groups between two shapes of equal, non-zero size. Axes of extent 1 are in none.
llvm::SmallVector<ReshapeGroup, 4> reshapeGroups(llvm::ArrayRef<Dim> from, llvm::ArrayRef<Dim> to);

} // namespace allot
