#include "ir/plan/Printer.h"
#include "ir/plan/VerifierParts.h"

#include <llvm/ADT/STLExtras.h>

#include <map>
#include <set>

namespace allot::plan::verifier {
namespace {

/// For each buffer of the store that a run may change, the programs that do.
using Writers = std::map<BufferId, std::set<const Program *>>;

Writers findChanging(const Plan &plan) {
  Writers changing;
  for (const Program &program : plan.programs)
    for (const Step &step : llvm::drop_begin(program.steps, program.setupStepCount))
      forEachBuffer(step, [&](BufferId id, BufferUse use) {
        if (use == BufferUse::Write && id.space == Space::Store)
          changing[id].insert(&program);
      });
  return changing;
}

/// Whether each program that changes `source` also writes the results of `step`, as an update does a weight's
/// rounded copy.
bool staysCurrent(const Step &step, BufferId source, const Writers &changing) {
  auto writers = changing.find(source);
  bool isCurrent = true;
  forEachBuffer(step, [&](BufferId id, BufferUse use) {
    if (use == BufferUse::Write && writers != changing.end())
      isCurrent &= changing.contains(id) && changing.at(id) == writers->second;
  });
  return isCurrent;
}

llvm::Error checkKept(const Step &step, bool isSetup, const Writers &changing) {
  ALLOT_TRY(require(isIndex(step.keptBytes, maxSize), "the size of its kept weights is out of range"));
  const View *weights = weightsOf(step);
  return require(step.keptBytes == 0 || (weights && !isSetup && weights->buffer.space == Space::Store &&
                                         !changing.contains(weights->buffer)),
                 "it keeps weights that may change");
}

/// `computed` gathers what the program's setup steps have written.
llvm::Error checkSetupStep(const Step &step, const Writers &changing, std::set<BufferId> &computed) {
  bool isFixed = true;
  forEachBuffer(step, [&](BufferId id, BufferUse use) {
    if (use == BufferUse::Read)
      isFixed &= id.space == Space::Store ? staysCurrent(step, id, changing) : computed.contains(id);
    else
      computed.insert(id);
  });
  return require(isFixed, "a setup step reads what may change from run to run");
}

} // namespace

llvm::Error checkSetup(const Plan &plan) {
  for (const Program &program : plan.programs)
    ALLOT_TRY(require(isIndex(program.setupStepCount, program.steps.size() + 1),
                      "program '{0}' has no {1} setup steps", program.name, program.setupStepCount));
  Writers changing = findChanging(plan);
  for (const Program &program : plan.programs) {
    std::set<BufferId> computed;
    for (auto [index, step] : llvm::enumerate(program.steps)) {
      bool isSetup = std::cmp_less(index, program.setupStepCount);
      llvm::Error failure = checkKept(step, isSetup, changing);
      if (!failure && isSetup)
        failure = checkSetupStep(step, changing, computed);
      if (failure)
        return within("program '" + program.name + "': " + describeStep(program, index), std::move(failure));
    }
  }
  return llvm::Error::success();
}

} // namespace allot::plan::verifier
