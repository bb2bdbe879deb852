#pragma once

#include "tests/endtoend/Support.h"

namespace allot::test {

/// Places a module on the devices of `options`, and then deals runs of its nodes to that many copies of them,
/// with no regard to layers or cost. So it makes pipelines that no search would.
struct Staging {
  int stageCount = 1, interleave = 1;
  /// Whether the plan is for GPUs, whose transfers overlap compute.
  bool describesGpus = false;

  llvm::Expected<plan::Plan> compile(const Module &module, CompileOptions options) const;
};

} // namespace allot::test
