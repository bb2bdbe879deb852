#pragma once

#include "ir/support/Error.h"
#include "runtime/executor/RunRequest.h"

#include <map>

namespace allot::runtime {

/// Points a request at each micro-batch's rows of the caller's tensors. Where the batch is not a tensor's
/// first axis, those rows do not lie together, and go through a copy in which they do.
class MicroBatchRows {
public:
  /// The request's lists describe the whole batch so far. After the first call it allocates nothing, unless a
  /// later run is larger.
  llvm::Error split(RunRequest &run);
  /// Completes the outputs of that run, once it has finished.
  void join(const RunRequest &run);

private:
  struct RegroupedOutput {
    uint8_t *whole = nullptr;
    std::vector<uint8_t> bytes;
  };

  std::vector<int64_t> firstRows;
  // By position among the program's inputs or outputs.
  std::map<size_t, std::vector<uint8_t>> regroupedInputs;
  std::map<size_t, RegroupedOutput> regroupedOutputs;
};

} // namespace allot::runtime
