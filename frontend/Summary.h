#pragma once

#include <string>
#include <vector>

namespace allot {

/// What ONNX files say about training that their graphs do not show.
struct ModelSummary {
  struct Constant {
    std::string name, type;
  };
  /// The float initializers that are not variables.
  std::vector<Constant> constants;

  /// How many nodes were exported in each mode.
  struct Modes {
    int training = 0, inference = 0;
  };
  Modes dropouts, batchNorms;
};

} // namespace allot
