#include "codegen/driver/Candidate.h"

#include "codegen/lower/Lower.h"
#include "codegen/report/Describe.h"
#include "codegen/simulate/BufferRoles.h"
#include "ir/graph/Ops.h"
#include "passes/Pipeline.h"
#include "passes/placement/Place.h"
#include "passes/training/Analysis.h"
#include "passes/training/MicroBatches.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Threading.h>

#include <atomic>
#include <thread>

namespace allot {

static std::vector<std::string> findUntrained(const Module &module) {
  llvm::StringSet<> assigned;
  for (const Graph &graph : module.graphs)
    for (const auto &node : graph.nodes)
      if (node->is(ops::assign))
        assigned.insert(node->symbol());
  std::vector<std::string> names;
  for (const Variable &variable : module.variables())
    if (variable.role == VariableRole::Parameter && !assigned.contains(variable.name))
      names.push_back(variable.name);
  return names;
}

static std::vector<int64_t> findUnkeptBytes(const plan::Plan &plan) {
  const plan::Program &program = plan.programs.front();
  std::vector<int64_t> bytes(plan.deviceCount());
  for (auto [buffer, life] : llvm::zip_equal(program.arena.buffers, findBufferLives(plan, program)))
    if (life.role == BufferRole::Weight &&
        !std::holds_alternative<plan::Collective>(program.steps[life.first].work))
      for (auto [total, allocation] : llvm::zip_equal(bytes, buffer.onDevice))
        total += allocation.sizeBytes;
  return bytes;
}

llvm::Error Candidate::place() {
  SearchTimer timer(report.searchSeconds);
  CompileOptions atOnce = options;
  if (int64_t rows = microBatchRows(options))
    atOnce.batch = rows;
  return placeModule(placed, atOnce, space, weights).moveInto(report.searchExact);
}

llvm::Error Candidate::lower(bool verifiesPasses) {
  Module module = placed.clone();
  ALLOT_TRY(runStage(module, PipelineStage::FormSegments, options, verifiesPasses));
  describeSettings(report, module, options);
  describePlacement(report, module, options, space.mesh ? &*space.mesh : nullptr);
  ALLOT_TRY(runStage(module, PipelineStage::Finish, options, verifiesPasses));
  if (options.trains())
    report.untrained = findUntrained(module);
  ALLOT_ASSIGN(plan, allot::lower(module, options));
  describePlan(report, plan, options);
  if (onlyInfers(module) && plan.programs.front().setupStepCount == 0)
    unkeptBytes = findUnkeptBytes(plan);
  return llvm::Error::success();
}

Candidate Candidate::withOptions(CompileOptions other) const {
  return {.options = std::move(other), .space = space, .weights = weights, .placed = placed.clone()};
}

double Candidate::fullness(size_t device) const {
  const Report::Device &own = report.devices[device];
  return static_cast<double>(own.peakBytes + (reservedBytes.empty() ? 0 : reservedBytes[device])) /
         static_cast<double>(own.capacityBytes);
}

double Candidate::fullness() const {
  double fullest = 0;
  for (size_t device = 0; device < report.devices.size(); ++device)
    fullest = std::max(fullest, fullness(device));
  return fullest;
}

double Candidate::wantedFullness(size_t device) const {
  return fullness(device) + (unkeptBytes.empty()
                                 ? 0
                                 : static_cast<double>(unkeptBytes[device]) /
                                       static_cast<double>(report.devices[device].capacityBytes));
}

double Candidate::wantedFullness() const {
  double fullest = 0;
  for (size_t device = 0; device < report.devices.size(); ++device)
    fullest = std::max(fullest, wantedFullness(device));
  return fullest;
}

llvm::Error runSideBySide(llvm::ArrayRef<std::function<llvm::Error()>> jobs) {
  std::vector<std::optional<llvm::Error>> outcomes(jobs.size());
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t job = next++; job < jobs.size(); job = next++)
      outcomes[job].emplace(jobs[job]());
  };
  {
    // These end here, unlike a pool's, and so never compete with the pinned threads of a run.
    std::vector<std::jthread> others;
    while (others.size() + 1 <
           std::min<size_t>(jobs.size(), llvm::hardware_concurrency().compute_thread_count()))
      others.emplace_back(work);
    work();
  }
  llvm::Error first = llvm::Error::success();
  for (std::optional<llvm::Error> &outcome : outcomes) {
    if (first)
      llvm::consumeError(std::move(*outcome)); // NOLINT(bugprone-unchecked-optional-access): all jobs ran.
    else
      first = std::move(*outcome); // NOLINT(bugprone-unchecked-optional-access): all jobs ran.
  }
  return first;
}

} // namespace allot
