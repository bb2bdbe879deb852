#pragma once

#include "ir/cluster/Timing.h"
#include "passes/Options.h"
#include "passes/placement/Units.h"

namespace allot {

/// What one unit asks of one device in a tensor-parallel group.
struct UnitCost {
  /// A step's work is linear in the rows of a micro-batch.
  struct Step {
    Work fixed, perRow;
  };
  struct Exchange {
    plan::CollectiveKind kind = plan::CollectiveKind::AllReduce;
    double bytesPerRow = 0;
  };

  /// Forward, backward and what is computed again, for each micro-batch.
  std::vector<Step> steps;
  std::vector<Exchange> exchanges;
  /// Once for each update.
  std::vector<Work> updates;

  /// Of the activations that it keeps for the backward pass, of what it needs beyond those while it runs, and
  /// of what it hands to the next unit.
  double savedBytesPerRow = 0, workingBytesPerRow = 0, sentBytesPerRow = 0;
  /// Of its variables, before any sharding.
  double weightBytes = 0, optimizerBytes = 0;
  /// Of its parameters as they are gathered, and of their gradients as they are sent and as they are summed.
  double gatheredBytes = 0, sentGradientBytes = 0, gradientBytes = 0;
  /// How many of its parameters have a collective of their own when they are sharded.
  int matrixCount = 0;
  /// Of the parameters that it borrows from an earlier unit, with their gradients.
  double tiedBytes = 0;
  double scratchBytes = 0;

  double computeSeconds(const DeviceModel &device, plan::Precision precision, double rows) const;
  double exchangeSeconds(const GroupLink &link, double rows) const;
};

/// Compiles the shortened model for `tensor` devices, and reads each of its units' costs from the plan. So
/// they include what fusion, mixed precision and recomputation really do.
llvm::Expected<std::vector<UnitCost>> measureUnits(const ShortenedModel &model, CompileOptions options,
                                                   int tensor, Recomputation recomputation);

} // namespace allot
