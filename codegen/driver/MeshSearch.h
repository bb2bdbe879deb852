#pragma once

#include "codegen/driver/Candidate.h"
#include "codegen/driver/MeshEstimator.h"

#include <cmath>
#include <deque>

namespace allot {

/// Searches the degrees, the sharding, the micro-batch, the interleaving, the cuts between stages and each
/// block's recomputation, as far as the options leave them open. It estimates all, and lowers the best few.
class MeshSearch {
public:
  /// `module` is prepared and narrowed. It and `options` must outlive the search.
  static llvm::Expected<std::unique_ptr<MeshSearch>> create(const Module &module,
                                                            const CompileOptions &options);
  MeshSearch(const MeshSearch &) = delete;
  MeshSearch &operator=(const MeshSearch &) = delete;

  /// Whether the model is mostly repeated blocks, and so large that only the winner is worth lowering.
  bool isLarge() const { return large; }
  bool hasMicroBatches() const { return takesMicroBatches; }

  struct Request {
    Strategy strategy;
    /// Only what may take less than this is of interest.
    double secondsToBeat = HUGE_VAL;
    bool needsStages = false, allowsMicroBatches = true;
    int64_t reservedBytes = 0;
  };
  /// The fastest that fit, best first; or else the one that is least full, unless there is a time to beat.
  llvm::Expected<std::vector<MeshEstimate>> rank(const Request &request, size_t count);
  /// The best that lowering confirms, or else the least full; none if nothing comes near the time to beat.
  /// For a large model that is far from fitting, it has only the estimate's report. `allGraphs` is for a
  /// large model.
  llvm::Expected<std::optional<Candidate>> run(Request request, bool allGraphs);

  /// Its times and memory, with no plan behind them.
  Report reportOf(const MeshEstimate &estimate) const;
  llvm::Expected<Candidate> lower(const MeshEstimate &estimate, bool allGraphs) const;

  /// Without the time that lowering candidates took.
  double seconds = 0;

private:
  MeshSearch(const Module &module, const CompileOptions &options, UnitChain chain, ShortenedModel shortened);

  std::vector<Strategy> degreesToTry(const Request &request) const;
  llvm::Expected<std::deque<Candidate>> lowerFinalists(llvm::ArrayRef<MeshEstimate> finalists,
                                                       bool allGraphs) const;
  std::vector<MeshSettings> settingsToTry(const Request &request) const;
  CompileOptions optionsOf(const MeshEstimate &estimate) const;

  const Module &module;
  const CompileOptions &options;
  UnitChain chain;
  ShortenedModel shortened;
  std::vector<int> order;
  MeshEstimator estimator;
  bool large = false, takesMicroBatches = false;
};

} // namespace allot
