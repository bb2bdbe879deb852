#pragma once

#include "runtime/executor/DeviceRunner.h"
#include "runtime/transfer/ResultShare.h"

namespace allot::runtime {

/// What the caller's thread has to settle with the other ranks of a session. All ranks make the same calls.
/// Once one has failed, this object must never be freed.
class OtherRanks {
public:
  OtherRanks(const plan::Plan &plan, const BackendSetup &setup) : plan(plan), setup(setup) {}

  /// Waits for all ranks, and fails unless they have come to do the same `task`.
  Status meet(const std::string &task) const;

  /// Before the first run of the program at these sizes.
  void prepare(const plan::Program &program, const plan::RunSizes &sizes);
  void forget(const plan::Program &program, const plan::RunSizes &sizes) { results.erase({&program, sizes}); }
  /// Fills in what the other ranks' devices have computed of a run that this rank's have finished.
  Status shareResults(const RunRequest &run);

  /// A replica of this rank, if every rank has one. Such a variable needs no sharing.
  std::optional<int> localReplicaOf(const plan::Variable &variable) const;
  Status shareVariable(const plan::Variable &variable, uint8_t *value);

  /// Adds the others' spans, keeping the order of the devices.
  Status shareTrace(std::vector<StepSpan> &spans) const;

private:
  const plan::Plan &plan;
  const BackendSetup &setup;
  std::map<std::pair<const plan::Program *, plan::RunSizes>, ResultShare> results;
  std::vector<uint8_t> resultStaging, variableStaging;
};

} // namespace allot::runtime
