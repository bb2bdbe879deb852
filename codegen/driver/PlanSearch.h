#pragma once

#include "codegen/driver/CandidateSearch.h"
#include "codegen/driver/MeshSearch.h"

namespace allot {

/// Runs the searches that the options and the model's size call for, and the baselines. `CandidateSearch`
/// places each op freely, and `MeshSearch` adds stages, micro-batches and recomputation to regular
/// placements.
class PlanSearch {
public:
  /// `module` is prepared and narrowed. It and `options` must outlive the search.
  static llvm::Expected<PlanSearch> create(const Module &module, const CompileOptions &options, int replicas);

  /// The best placement, lowered. It may not fit, and is then the smallest found. `isFinal` is for a plan
  /// that will run: the baselines are then reported, and a large model comes with all its graphs.
  llvm::Expected<Candidate> run(bool isFinal, llvm::ArrayRef<int64_t> reservedBytes = {});
  /// The placement that needs least memory for the whole batch at once. It is not lowered, and for a large
  /// model it has only an estimated report.
  llvm::Expected<Candidate> smallest();
  /// An estimate of what `auto` would find without the options that narrow it, if there are any and that
  /// fits.
  llvm::Expected<std::optional<Report>> estimateUnnarrowed() const;

  /// Lowered, and without the pins.
  llvm::Expected<Candidate> baseline(Strategy::Kind kind, bool perDeviceBatchNorm) const {
    return free->baseline(kind, perDeviceBatchNorm);
  }
  bool isLarge() const { return mesh->isLarge(); }
  bool placesFreely() const;
  bool choosesMicroBatch() const { return usesMesh() && mesh->hasMicroBatches() && !options.microBatch; }
  /// Adds the baselines, and what the search took and can promise.
  void describe(Report &report) const;
  void noteGap(double gap) { free->gap = gap; }

private:
  PlanSearch(const Module &module, const CompileOptions &options, int replicas)
      : module(module), options(options), replicas(replicas) {}

  bool usesMesh() const;
  llvm::Expected<Candidate> runFreely(bool isFinal, llvm::ArrayRef<int64_t> reservedBytes);
  void replaceWinner(Candidate &winner, Candidate better);
  llvm::Error addMeshBaselines(Candidate &winner, bool isFinal);

  const Module &module;
  const CompileOptions &options;
  int replicas;
  std::unique_ptr<CandidateSearch> free;
  std::unique_ptr<MeshSearch> mesh;
  std::vector<Report::Baseline> baselines;
};

} // namespace allot
