#include "ir/plan/Loops.h"
#include "ir/plan/Printer.h"
#include "ir/plan/VerifierParts.h"
#include "ir/support/ProgramName.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::plan::verifier {
namespace {

constexpr int maxTick = 1 << 24;

/// `done` is the end of the steps and loops before it.
llvm::Error checkLoop(const Loop &loop, int done, const Program &program, const Plan &plan) {
  ALLOT_TRY(require(!loop.sections.empty(), "has no section"));
  ALLOT_TRY(require(isIndex(loop.stageCount - int64_t{1}, plan.deviceCount()) &&
                        isIndex(loop.interleave - int64_t{1}, maxTick),
                    "its number of stages or of chunks is out of range"));
  ALLOT_TRY(require(loop.begin() >= done, "starts before step {0}", done));
  int position = loop.begin(), tick = 0;
  for (auto [index, section] : llvm::enumerate(loop.sections)) {
    ALLOT_TRY(checkEnum(section.kind, Section::Send + 1, "kind of section"));
    ALLOT_TRY(require(section.begin == position && section.end > position &&
                          isIndex(section.end - 1, program.steps.size()),
                      "section {0} does not hold the steps from {1} on", index, position));
    ALLOT_TRY(require(section.tick >= tick && section.tick < maxTick,
                      "the tick of section {0} is out of order", index));
    ALLOT_TRY(require(isIndex(section.stage, loop.stageCount) &&
                          isIndex(section.chunk, int64_t{loop.stageCount} * loop.interleave),
                      "the stage or the chunk of section {0} does not exist", index));
    position = section.end;
    tick = section.tick;
  }
  return llvm::Error::success();
}

llvm::Error checkRunsOnce(Step step, const Plan &plan) {
  bool hasRows = false;
  forEachSize(step, [&](const Size &size) {
    for (const Size::Term &term : size.terms())
      for (const Size::Symbol &symbol : term.symbols)
        hasRows |= symbol.kind == Size::Symbol::Batch ||
                   (symbol.isOfShard() && plan.splits[symbol.split].batchPower > 0);
  });
  return require(!hasRows, "depends on the batch, and is in no loop");
}

/// The host cuts it into micro-batches along one axis.
llvm::Error checkRows(const Signature &signature, llvm::ArrayRef<Distributed> places) {
  auto isInProportion = [](const Size &extent) {
    return extent.constant() == 0 && llvm::all_of(extent.terms(), [](const Size::Term &term) {
             return llvm::count(term.symbols, Size::Symbol{Size::Symbol::Batch}) == 1;
           });
  };
  auto rows = llvm::make_filter_range(signature.shape, std::mem_fn(&Size::dependsOnBatch));
  return require(
      llvm::hasNItemsOrLess(rows, 1) && llvm::all_of(rows, isInProportion) &&
          llvm::all_of(places, [](const Distributed &place) { return place.buffer.space == Space::Arena; }),
      "'{0}' cannot be cut into micro-batches", signature.name);
}

llvm::Error checkInputsAndOutputs(const Program &program) {
  for (const Input &input : program.inputs)
    if (isPerMicroBatch(program, input.signature))
      ALLOT_TRY(checkRows(input.signature, input.copies));
  std::vector<const Section *> firstSections = findFirstSections(program);
  for (const Output &output : program.outputs)
    if (isPerMicroBatch(program, output.signature)) {
      ALLOT_TRY(checkRows(output.signature, output.value));
      ALLOT_TRY(require(firstSections[output.value.buffer.index] != nullptr, "no section writes '{0}'",
                        output.signature.name));
    }
  return llvm::Error::success();
}

} // namespace

llvm::Error checkLoops(const Program &program, const Plan &plan) {
  if (program.microBatchRows == 0)
    return require(program.loops.empty(), "has loops, and no micro-batches");
  ALLOT_TRY(require(isIndex(program.microBatchRows, plan.maxBatch + 1) &&
                        microBatchCount(program, plan.maxBatch) <= maxMicroBatchCount,
                    "micro-batches of {0} rows are out of range", program.microBatchRows));
  std::optional<ProgramName::Kind> kind = programKindOf(program.name);
  ALLOT_TRY(require(kind != ProgramName::Forward && kind != ProgramName::Backward,
                    "keeps its activations, so it cannot have micro-batches"));
  int done = std::max(program.setupStepCount, 0);
  std::vector<bool> repeats(program.steps.size());
  for (auto [index, loop] : llvm::enumerate(program.loops)) {
    ALLOT_TRY(within("loop " + llvm::Twine(index), checkLoop(loop, done, program, plan)));
    std::fill(repeats.begin() + loop.begin(), repeats.begin() + loop.end(), true);
    done = loop.end();
  }
  for (auto [index, step] : llvm::enumerate(program.steps))
    if (!repeats[index])
      ALLOT_TRY(within(describeStep(program, index), checkRunsOnce(step, plan)));
  ALLOT_TRY(checkInputsAndOutputs(program));
  for (auto [index, buffer, needed] :
       llvm::enumerate(program.arena.buffers, slotsNeeded(program, plan.maxBatch)))
    ALLOT_TRY(require(buffer.slotCount >= needed, "buffer {0} has {1} slots for {2} micro-batches in flight",
                      nameOf(BufferId{Space::Arena, static_cast<int>(index)}), buffer.slotCount, needed));
  return llvm::Error::success();
}

} // namespace allot::plan::verifier
