#include "codegen/lower/SetupSteps.h"

#include <llvm/ADT/STLExtras.h>

#include <map>
#include <set>

namespace allot {
namespace {

using plan::BufferId;
using plan::BufferUse;

bool dependsOnBatch(plan::Step &step, llvm::ArrayRef<plan::Split> splits) {
  bool depends = false;
  forEachSize(step, [&](const plan::Size &size) {
    for (const plan::Size::Term &term : size.terms())
      for (const plan::Size::Symbol &symbol : term.symbols)
        depends |= !symbol.isOfShard() || splits[symbol.split].batchPower != 0;
  });
  return depends;
}

/// A transfer of weights between devices stays in every run, since that is what its placement means.
bool leavesDevice(const plan::Step &step) {
  const auto *collective = std::get_if<plan::Collective>(&step.work);
  return collective && collective->kind != plan::CollectiveKind::Local;
}

void hoist(plan::Program &program, plan::Plan &plan) {
  std::set<BufferId> computed;
  std::vector<plan::Step> setup, others;
  for (plan::Step &step : program.steps) {
    bool isSetup = !leavesDevice(step) && !dependsOnBatch(step, plan.splits);
    forEachBuffer(step, [&](BufferId id, BufferUse use) {
      // Weights that the model has in two bytes are to take no more, so nothing derived from them is kept.
      isSetup &= use == BufferUse::Write || computed.contains(id) ||
                 (id.space == plan::Space::Store && !isHalf(plan.store.buffers[id.index].type));
    });
    if (isSetup)
      forEachBuffer(step, [&](BufferId id, BufferUse use) {
        if (use == BufferUse::Write)
          computed.insert(id);
      });
    (isSetup ? setup : others).push_back(std::move(step));
  }

  std::map<BufferId, BufferId> stored;
  auto store = [&](BufferId &id) {
    if (!computed.contains(id))
      return;
    auto [entry, isNew] =
        stored.try_emplace(id, BufferId{plan::Space::Store, static_cast<int>(plan.store.buffers.size())});
    if (isNew)
      plan.store.buffers.push_back(program.arena.buffers[id.index]);
    id = entry->second;
  };
  for (plan::Step &step : others)
    forEachBufferId(step, store);
  for (plan::Output &output : program.outputs)
    store(output.value.buffer);
  for (plan::Check &check : program.checks)
    store(check.buffer);
  for (plan::Step &step : setup)
    forEachBufferId(step, [&](BufferId &id) {
      if (auto found = stored.find(id); found != stored.end())
        id = found->second;
    });

  program.setupStepCount = static_cast<int>(setup.size());
  program.steps = std::move(setup);
  std::ranges::move(others, std::back_inserter(program.steps));
}

} // namespace

void hoistSetupSteps(plan::Plan &plan) {
  for (plan::Program &program : plan.programs)
    hoist(program, plan);
}

} // namespace allot
