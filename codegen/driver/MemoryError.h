#pragma once

#include "codegen/report/Report.h"
#include "ir/graph/Graph.h"
#include "passes/Options.h"

namespace allot {

/// What the driver found that would fit.
struct Remedies {
  /// 0 if no smaller batch does.
  int64_t batch = 0;
  /// The plan without `narrowingFlags`.
  std::optional<Report> unnarrowed;
};

/// Those of the user's flags that keep the search from a smaller plan.
std::vector<std::string> narrowingFlags(const CompileOptions &options);

/// Says what fills the fullest device of the smallest plan, and what would fit.
llvm::Error memoryError(const Report &smallest, const Remedies &remedies, const Module &module,
                        const CompileOptions &options);

} // namespace allot
