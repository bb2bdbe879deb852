#pragma once

#include "frontend/Import.h"

#include <set>

namespace allot::frontend {

class OnnxFile;

struct ModelEdits {
  const ImportOptions &options;
  /// The NAME of NAME=PATH, with which the user's names for its tensors start.
  std::string prefix;
  /// Only the last model of a chain gets a new head.
  bool isLast = true;
  /// Collects the ties and unties that matched.
  std::set<std::string> &matched;
};

/// Applies `--untie`, `--tie` and `--new-head` to the parsed model. No tensor of it may be in use yet.
llvm::Error editModel(OnnxFile &file, const ModelEdits &edits);

} // namespace allot::frontend
