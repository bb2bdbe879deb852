#include "codegen/simulate/BufferRoles.h"

namespace allot {
namespace {

using plan::BufferId;

struct Touched {
  llvm::SmallVector<BufferId, 8> read, written;

  explicit Touched(const plan::Step &step) {
    forEachBuffer(step, [&](BufferId id, plan::BufferUse use) {
      (use == plan::BufferUse::Read ? read : written).push_back(id);
    });
  }
};

bool isInArena(BufferId id) { return id.space == plan::Space::Arena; }

void findWeights(const plan::Program &program, std::vector<BufferLife> &lives) {
  auto isWeight = [&](BufferId id) { return !isInArena(id) || lives[id.index].role == BufferRole::Weight; };
  for (const plan::Step &step : program.steps)
    if (Touched touched(step); !touched.read.empty() && llvm::all_of(touched.read, isWeight))
      for (BufferId id : llvm::make_filter_range(touched.written, isInArena))
        lives[id.index].role = BufferRole::Weight;
}

/// Going back from the updates, through the steps that only move, round or add up a tensor.
void findGradients(const plan::Plan &plan, const plan::Program &program, std::vector<BufferLife> &lives) {
  auto leadsToUpdate = [&](BufferId id) {
    return !isInArena(id) || lives[id.index].role == BufferRole::Gradient;
  };
  for (const plan::Step &step : llvm::reverse(program.steps)) {
    if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      for (const auto &[from, to] : collective->conversions)
        if (isInArena(from.buffer) && leadsToUpdate(to.buffer))
          lives[from.buffer.index].role = BufferRole::Gradient;
      continue;
    }
    // A kernel over the rows reads activations, even where those happen to be as large as a weight.
    const auto *kernel = std::get_if<plan::Kernel>(&step.work);
    if (!kernel || llvm::any_of(kernel->loops, std::mem_fn(&plan::Size::dependsOnBatch)))
      continue;
    auto countOf = [&](BufferId id) {
      const plan::Buffer &buffer = plan.buffer(program, id);
      return buffer.onDevice[step.devices.front()].sizeBytes / sizeInBytes(buffer.type);
    };
    Touched touched(step);
    for (BufferId result : llvm::make_filter_range(touched.written, leadsToUpdate))
      for (BufferId operand : llvm::make_filter_range(touched.read, isInArena))
        if (countOf(operand) == countOf(result))
          lives[operand.index].role = BufferRole::Gradient;
  }
}

} // namespace

std::vector<BufferLife> findBufferLives(const plan::Plan &plan, const plan::Program &program) {
  std::vector<BufferLife> lives(program.arena.buffers.size());
  auto include = [&](BufferId id, int position) {
    if (!isInArena(id))
      return;
    lives[id.index].first = std::min(lives[id.index].first, position);
    lives[id.index].last = std::max(lives[id.index].last, position);
  };
  int end = static_cast<int>(program.steps.size());
  for (int position = 0; position < end; ++position)
    forEachBuffer(program.steps[position], [&](BufferId id, plan::BufferUse) { include(id, position); });
  findWeights(program, lives);
  findGradients(plan, program, lives);
  for (const plan::Input &input : program.inputs)
    for (const plan::Distributed &copy : input.copies) {
      include(copy.buffer, 0);
      include(copy.buffer, end);
    }
  for (const plan::Loop &loop : program.loops)
    for (BufferLife &life : lives)
      if (life.first < loop.end() && life.last >= loop.begin() &&
          (life.first < loop.begin() || life.last >= loop.end())) {
        life.first = std::min(life.first, loop.begin());
        life.last = std::max(life.last, loop.end());
      }
  return lives;
}

} // namespace allot
