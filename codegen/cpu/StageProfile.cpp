#include "codegen/cpu/StageProfile.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace allot::cpu {
namespace {

using plan::Instruction;

int workOf(const Instruction &apply) {
  switch (apply.op) {
  case ScalarOp::Exp:
  case ScalarOp::Log:
  case ScalarOp::Tanh:
  case ScalarOp::Erf:
  case ScalarOp::Sigmoid:
  case ScalarOp::Log1p:
  case ScalarOp::Sin:
  case ScalarOp::Cos:
  case ScalarOp::Pow:
  case ScalarOp::Rem:
    return 24;
  case ScalarOp::Div:
  case ScalarOp::Sqrt:
    return 8;
  default:
    return sizeInBytes(apply.type) == 8 ? 2 : 1;
  }
}

/// How far a step of `loop` moves the stage's accesses. Scattered stores cost more than scattered loads.
double travel(const StageProfile &profile, int loop) {
  double sum = 0;
  for (const plan::Stream &stream : profile.streams)
    sum += stream.elements * std::log2(1 + stream.steps[loop]) * (stream.isStore() ? 1.5 : 1);
  return sum;
}

StageProfile profileOf(const plan::Stage &stage, const plan::AccessAnalysis &analysis) {
  const plan::Kernel &kernel = analysis.kernel;
  StageProfile result{.streams = analysis.streamsOf(stage)};
  for (int loop = 0; loop < kernel.parallelCount; ++loop)
    result.loops.push_back(loop);
  llvm::append_range(result.loops, stage.loops);
  result.terms = static_cast<double>(analysis.pointCount(stage.loops));
  result.iterations = static_cast<double>(analysis.pointCount(result.loops));
  llvm::stable_sort(result.loops, [&](int a, int b) { return travel(result, a) > travel(result, b); });

  llvm::BitVector needed = plan::neededBy(stage, kernel);
  for (unsigned id : needed.set_bits()) {
    LoopSet dependencies = 0;
    for (int loop : analysis.loopsOf(static_cast<int>(id)).set_bits())
      dependencies |= only(loop);
    if (const Instruction &instruction = kernel.instructions[id];
        instruction.kind == Instruction::Apply && dependencies != 0) {
      result.arithmetic.emplace_back(dependencies, workOf(instruction));
      result.work += workOf(instruction);
    }
  }
  result.work += static_cast<int>(result.streams.size() + stage.reductions.size());
  result.accumulates = llvm::any_of(stage.stores, std::mem_fn(&plan::Store::accumulate));
  return result;
}

} // namespace

int StageProfile::workAlong(LoopSet varying) const {
  int total = work;
  for (auto [dependencies, part] : arithmetic)
    total -= (dependencies & varying) == 0 ? part : 0;
  return total;
}

std::vector<StageProfile> profileStages(const plan::SymbolicKernel &kernel) {
  plan::AccessAnalysis analysis(kernel);
  std::vector<StageProfile> profiles;
  profiles.reserve(kernel.stages.size());
  for (const plan::Stage &stage : kernel.stages)
    profiles.push_back(profileOf(stage, analysis));
  return profiles;
}

} // namespace allot::cpu
