#pragma once

#include "passes/Options.h"
#include "passes/placement/Units.h"

namespace allot {

/// Devices as Megatron-LM arranges them: `tensor` neighbours share each layer, `data` such sets share the
/// batch, and the stages share the sequence of layers.
struct Mesh {
  int data = 1, tensor = 1;
  /// Disjoint, and all of one shape: a grid with `data` rows, or a line if either degree is 1.
  std::vector<DeviceGroup> stages;
  /// The stage that is each parameter's home. It is empty for one stage.
  llvm::StringMap<int> stageOfParameter;

  /// Takes the first devices of `order`, which has enough.
  static Mesh over(llvm::ArrayRef<int> order, const Strategy &degrees);

  /// Deals out runs of `chain`'s units to the stages in turn. `chunkEnds` has the unit after each run.
  void assign(const UnitChain &chain, llvm::ArrayRef<int> chunkEnds);
  std::optional<int> stageOf(const DeviceGroup &group) const;
  /// By `Node::id`, for any graph over the same parameters.
  std::vector<int> stagesOfNodes(const Graph &graph, const Module &module) const;
};

/// Whether the strategy fixes the degrees, and if so with them filled in.
std::optional<Strategy> degreesOf(Strategy strategy, const Cluster &cluster);

/// Fails if the cluster has too few devices or the model too few layers, or if pins meet stages.
llvm::Error checkDegrees(const Strategy &degrees, const UnitChain &chain, const CompileOptions &options);

} // namespace allot
