#include "runtime/executor/OtherRanks.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <set>

namespace allot::runtime {

Status OtherRanks::meet(const std::string &task) const {
  std::vector<std::string> tasks;
  ALLOT_CHECK(setup.ranks->gather("setting up the devices", task, tasks));
  for (int rank = 1; rank < setup.ranks->count(); ++rank)
    if (tasks[rank] != tasks.front())
      return {.problem = llvm::formatv(
                  "the ranks are out of step: rank 0 ({0}) is {1}, and rank {2} ({3}) is {4}",
                  setup.ranks->hostOf(0), tasks.front(), rank, setup.ranks->hostOf(rank), tasks[rank]),
              .remedy = "give every rank the same command and the same files"};
  return {};
}

void OtherRanks::prepare(const plan::Program &program, const plan::RunSizes &sizes) {
  auto [entry, isNew] = results.try_emplace({&program, sizes}, *setup.ranks, setup.deviceRanks);
  if (!isNew)
    return;
  ResultShare &share = entry->second;
  for (const RunPlace &place : placesOfResults(program, sizes))
    share.add(place.position, place.tensor, plan.buffer(program, place.tensor.buffer).type);
}

Status OtherRanks::shareResults(const RunRequest &run) {
  return results.at({run.program, run.sizes}).run(run.results, resultStaging, "the end of a step");
}

std::optional<int> OtherRanks::localReplicaOf(const plan::Variable &variable) const {
  const DeviceGroup &group = variable.home.group;
  std::set<int> holders;
  for (int device : group.devices)
    holders.insert(setup.deviceRanks[device]);
  if (variable.home.state != plan::Distributed::Replicated || std::ssize(holders) < setup.ranks->count())
    return std::nullopt;
  return *llvm::find_if(group.devices, [&](int device) { return setup.isLocal(device); });
}

Status OtherRanks::shareVariable(const plan::Variable &variable, uint8_t *value) {
  ResultShare share(*setup.ranks, setup.deviceRanks);
  share.add(0, variable.home, variable.signature.type);
  ALLOT_CHECK(share.run({&value, 1}, variableStaging, "reading a variable"));
  variableStaging = std::vector<uint8_t>();
  return {};
}

Status OtherRanks::shareTrace(std::vector<StepSpan> &spans) const {
  std::vector<std::string> all;
  ALLOT_CHECK(setup.ranks->gather(
      "tracing a run", {reinterpret_cast<const char *>(spans.data()), spans.size() * sizeof(StepSpan)}, all));
  spans.clear();
  for (const std::string &bytes : all)
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(StepSpan))
      bytes.copy(reinterpret_cast<char *>(&spans.emplace_back()), sizeof(StepSpan), offset);
  std::ranges::stable_sort(spans, {}, &StepSpan::device);
  return {};
}

} // namespace allot::runtime
