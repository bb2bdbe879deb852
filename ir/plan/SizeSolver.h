#pragma once

#include "ir/plan/Plan.h"
#include "ir/support/Error.h"

namespace allot::plan {

/// Works out the batch and the lengths from the shapes of a program's inputs, one axis at a time. It leaves
/// what no axis gives at its largest, and does not check the other axes.
class SizeSolver {
public:
  /// `shapeOf` gives nothing for an input that is absent.
  SizeSolver(const Program &program, llvm::function_ref<llvm::ArrayRef<int64_t>(const std::string &)> shapeOf,
             int64_t maxBatch);

  const RunSizes &sizes() const { return solved; }
  /// The input that gave a symbol, or null.
  const Signature *sourceOf(Size::Symbol symbol) const;
  /// Checks that each length is within its range.
  llvm::Error checkLengths() const;

private:
  struct Source {
    Size::Symbol symbol;
    const Signature *input = nullptr;
    /// Whether some value of the symbol gives the axis its size.
    bool isExact = false;
  };

  void solve(Size::Symbol symbol, const Size &symbolic, int64_t extent);

  RunSizes solved;
  llvm::SmallVector<Source, 6> sources;
};

/// The lengths of a file of data, from the shapes of its tensors by input. The one without a name is for the
/// first input that has none of its own.
llvm::Expected<RunSizes> lengthsOfData(const Program &program,
                                       const std::map<std::string, std::vector<int64_t>> &shapes);

/// With numbers in place of the lengths. The batch stays a symbol.
Signature withLengths(Signature signature, const RunSizes &sizes);

} // namespace allot::plan
