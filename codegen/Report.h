#pragma once

#include "ir/support/Error.h"

#include <map>
#include <string>
#include <vector>

namespace allot {

/// What the compiler chose for a plan's main program, and what it predicts. No figure here is a measurement.
struct Report {
  struct Device {
    int id = 0;
    /// The store, the arena and library scratch; 0 for an unused device.
    int64_t peakBytes = 0;
    int64_t capacityBytes = 0;
  };
  /// Part of the model that is placed in one way.
  struct Segment {
    /// "device", "data-parallel", "broadcast" or "model-parallel".
    std::string placement;
    std::vector<int> devices;
    /// The fewest module paths that cover the segment, in graph order.
    std::vector<std::string> modules;
    std::vector<std::string> parameters;
    int64_t parameterBytes = 0;
  };
  struct Baseline {
    /// "single", "ddp" or "dataparallel".
    std::string name;
    double stepMs = 0;
    bool fits = true;
  };

  /// "train" or "infer".
  std::string program;
  /// As `--loss` spells it; empty for inference.
  std::string loss;
  std::string cluster, strategy, precision, batchNorm;
  int64_t batch = 1;
  double stepMs = 0;
  std::vector<Device> devices;
  std::vector<Segment> segments;
  /// Launches in one step, for every name of `plan::CollectiveKind` but "local". Only parameters count as a
  /// "broadcast"; any other is a "copy".
  std::map<std::string, int> collectives;
  std::vector<Baseline> baselines;
  /// Parameters that training leaves as they are: frozen, or outside the loss.
  std::vector<std::string> untrained;
  double searchSeconds = 0;
  bool searchExact = true;
};

/// The output of `allot explain --json`, which plans also store.
std::string toJson(const Report &report);
/// `file` is for messages.
llvm::Expected<Report> parseReport(llvm::StringRef text, llvm::StringRef file);

} // namespace allot
