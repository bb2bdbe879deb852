#pragma once

#include "codegen/driver/UnitCosts.h"
#include "codegen/report/Report.h"

#include <map>

namespace allot {

/// The choices that are tried one by one. The estimator makes the rest.
struct MeshSettings {
  Strategy degrees;
  Sharding sharding = Sharding::None;
  /// Of one replica's micro-batch.
  int64_t rows = 1;
  int interleave = 1;
  /// Whether the stages keep further micro-batches in flight, so that their sends overlap with compute.
  bool sendsAhead = false;

  int deviceCount() const { return degrees.data * degrees.tensor * degrees.pipeline; }
};

struct MeshEstimate {
  struct Stage {
    /// For one micro-batch, forward and backward, and for what it does once in each update.
    double roundSeconds = 0, computeSeconds = 0, onceSeconds = 0;
    /// Of its fullest device.
    Report::Memory memory;
    double fullness = 0;
  };

  MeshSettings settings;
  int64_t microBatchCount = 1;
  /// The unit after each run of units. The runs go to the stages in turn.
  std::vector<int> chunkEnds;
  /// By unit.
  std::vector<Recomputation> recomputation;
  std::vector<Stage> stages;
  double seconds = 0, computeSeconds = 0, fullness = 0;

  bool fits() const { return fullness <= 1; }
  bool beats(const MeshEstimate &other) const {
    return fits() && other.fits() ? seconds < other.seconds : fullness < other.fullness;
  }
};

/// Predicts the time and the memory of a model on a mesh, in microseconds of its own time, from the costs of
/// one unit of each kind. The arguments must outlive it.
class MeshEstimator {
public:
  /// `order` is `deviceOrder`.
  MeshEstimator(const UnitChain &chain, const ShortenedModel &shortened, const CompileOptions &options,
                llvm::ArrayRef<int> order);
  MeshEstimator(const MeshEstimator &) = delete;
  MeshEstimator &operator=(const MeshEstimator &) = delete;
  ~MeshEstimator();

  /// Without the cost of splitting layers, so that it compiles the shortened model for one device only.
  /// Neither figure is likely to be above the estimate's.
  struct Bound {
    double seconds = 0, fullness = 0;
  };
  llvm::Expected<Bound> boundOf(const MeshSettings &settings);

  /// Gives the stages equal times, and has those that do not fit compute their blocks again, the cheapest
  /// first. With `rebalances`, units then move between stages for as long as that helps.
  llvm::Expected<MeshEstimate> estimate(const MeshSettings &settings, bool rebalances);

  /// What every device must keep free, besides what the estimates count.
  double reservedBytes = 0;

private:
  class Stage;
  class Layout;

  llvm::Error measure(int tensor, llvm::ArrayRef<Recomputation> wanted);
  std::vector<Stage> &stagesOf(const Strategy &degrees);

  const UnitChain &chain;
  const ShortenedModel &shortened;
  const CompileOptions &options;
  llvm::ArrayRef<int> order;
  std::vector<double> speeds;
  /// Those that a block may take, with the fastest first.
  llvm::SmallVector<Recomputation, 3> modes;
  bool trains;
  /// By tensor degree and mode.
  std::map<std::pair<int, Recomputation>, std::vector<UnitCost>> costs;
  std::map<std::array<int, 3>, std::vector<Stage>> stagesByDegrees;
};

} // namespace allot
