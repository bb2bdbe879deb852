#include "tools/report/StepFacts.h"

#include "codegen/simulate/BufferRoles.h"
#include "codegen/simulate/StepWork.h"

#include <llvm/ADT/DenseMap.h>

#include <limits>
#include <map>

namespace allot {
namespace {

struct Lifetime {
  double begin = std::numeric_limits<double>::infinity(), end = 0;

  void include(double first, double last) { *this = {std::min(begin, first), std::max(end, last)}; }
};

/// By buffer of the arena and micro-batch.
using Lifetimes = llvm::DenseMap<std::pair<int, int>, Lifetime>;

/// By device.
std::vector<Lifetimes> findLifetimes(const plan::Plan &plan, const plan::Program &program,
                                     const Timeline &timeline) {
  std::vector<bool> isPerMicroBatch;
  for (const BufferLife &life : findBufferLives(plan, program))
    isPerMicroBatch.push_back(sectionOf(program, life.first) && sectionOf(program, life.last));
  std::vector<Lifetimes> lifetimes(plan.deviceCount());
  auto include = [&](int device, plan::BufferId buffer, int microBatch, double begin, double end) {
    if (buffer.space == plan::Space::Arena)
      lifetimes[device][{buffer.index, isPerMicroBatch[buffer.index] ? microBatch : 0}].include(begin, end);
  };
  for (const SimulatedStep &span : timeline.steps)
    forEachBuffer(program.steps[span.step], [&](plan::BufferId buffer, plan::BufferUse) {
      include(span.device, buffer, span.microBatch, span.beginSeconds, span.endSeconds);
    });
  double end = timeline.simulatedSeconds;
  for (int device = 0; device < plan.deviceCount(); ++device) {
    for (const plan::Input &input : program.inputs)
      for (const plan::Distributed &copy : input.copies)
        include(device, copy.buffer, 0, 0, end);
    for (const plan::Output &output : program.outputs)
      if (program.loops.empty())
        include(device, output.value.buffer, 0, end, end);
  }
  return lifetimes;
}

} // namespace

StepName nameOf(const plan::Step &step) {
  auto [layer, work] = llvm::StringRef(step.label).rsplit(": ");
  return {layer, work};
}

const plan::Section *sectionOf(const plan::Program &program, int step) {
  for (const plan::Loop &loop : program.loops)
    if (step >= loop.begin() && step < loop.end())
      return &*llvm::partition_point(loop.sections,
                                     [&](const plan::Section &section) { return section.end <= step; });
  return nullptr;
}

std::optional<int64_t> transferredBytes(const plan::Plan &plan, const plan::Program &program,
                                        const plan::Step &step, int64_t batch) {
  const auto *collective = std::get_if<plan::Collective>(&step.work);
  if (!collective || collective->kind == plan::CollectiveKind::Local)
    return std::nullopt;
  return static_cast<int64_t>(wholeBytesOf(plan, program, step, std::min(batch, plan.rowsAtOnce(program))));
}

std::vector<MemoryCurve> memoryCurves(const plan::Plan &plan, const plan::Program &program,
                                      const Timeline &timeline) {
  std::vector<Lifetimes> lifetimes = findLifetimes(plan, program, timeline);
  std::vector<MemoryCurve> curves(plan.deviceCount());
  for (auto [device, curve] : llvm::enumerate(curves)) {
    if (std::cmp_not_equal(timeline.standIns[device], device))
      continue;
    for (const plan::Variable &variable : plan.variables)
      if (variable.role == VariableRole::OptimizerState)
        curve.optimizerBytes += plan.buffer(program, variable.home.buffer).onDevice[device].sizeBytes;
    curve.weightBytes = plan.store.sizeBytes[device] - curve.optimizerBytes;

    std::map<double, int64_t> changes = {{0, 0}};
    for (const auto &[key, lifetime] : lifetimes[device])
      if (lifetime.begin < lifetime.end) {
        int64_t bytes = program.arena.buffers[key.first].onDevice[device].sizeBytes;
        changes[lifetime.begin] += bytes;
        changes[lifetime.end] -= bytes;
      }
    int64_t liveBytes = 0;
    for (auto [seconds, change] : changes)
      curve.live.push_back({seconds, liveBytes += change});
  }
  return curves;
}

} // namespace allot
