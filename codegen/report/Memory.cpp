#include "codegen/report/Memory.h"

#include "codegen/memory/Scratch.h"
#include "codegen/simulate/BufferRoles.h"

namespace allot {
namespace {

/// By `BufferRole`.
using RoleBytes = std::array<int64_t, 3>;

RoleBytes fullestMomentOf(const plan::Program &program, llvm::ArrayRef<BufferLife> lives, int device) {
  std::vector<RoleBytes> changes(program.steps.size() + 2);
  for (auto [buffer, life] : llvm::zip(program.arena.buffers, lives))
    if (life.last >= 0 && buffer.onDevice[device].sizeBytes > 0) {
      changes[life.first][static_cast<size_t>(life.role)] += buffer.allSlots(device).sizeBytes;
      changes[life.last + 1][static_cast<size_t>(life.role)] -= buffer.allSlots(device).sizeBytes;
    }
  RoleBytes live{}, fullest{};
  for (const RoleBytes &change : changes) {
    for (auto [bytes, more] : llvm::zip(live, change))
      bytes += more;
    if (llvm::sum_of(live) > llvm::sum_of(fullest))
      fullest = live;
  }
  return fullest;
}

/// Its weights lack the size of the store, and it has no activations or scratch yet.
Report::Memory memoryOn(int device, const plan::Plan &plan, const plan::Program &main,
                        llvm::ArrayRef<BufferLife> lives) {
  RoleBytes arena = fullestMomentOf(main, lives, device);
  Report::Memory memory{.weightBytes = arena[static_cast<size_t>(BufferRole::Weight)],
                        .gradientBytes = arena[static_cast<size_t>(BufferRole::Gradient)]};
  for (const plan::Variable &variable : plan.variables)
    if (variable.role == VariableRole::OptimizerState) {
      int64_t bytes = plan.buffer(main, variable.home.buffer).onDevice[device].sizeBytes;
      (llvm::StringRef(variable.signature.name).contains(".gradient.") ? memory.gradientBytes
                                                                       : memory.optimizerBytes) += bytes;
      memory.weightBytes -= bytes;
    }
  return memory;
}

} // namespace

void describeMemory(llvm::MutableArrayRef<Report::Device> devices, const plan::Plan &plan,
                    const plan::Program &main, llvm::ArrayRef<int> standIns) {
  std::vector<BufferLife> lives = findBufferLives(plan, main);
  std::vector<int64_t> peaks = peakBytes(plan);
  std::map<int, Report::Memory> byStandIn;
  for (auto [device, peak, standIn] : llvm::zip_equal(devices, peaks, standIns)) {
    if (!byStandIn.contains(standIn))
      byStandIn[standIn] = memoryOn(standIn, plan, main, lives);
    int64_t storeBytes = plan.store.sizeBytes[device.id], arenaBytes = 0;
    for (const plan::Program &program : plan.programs)
      arenaBytes = std::max(arenaBytes, program.arena.sizeBytes[device.id]);
    device.peakBytes = peak;
    device.memory = byStandIn[standIn];
    device.memory.weightBytes += storeBytes;
    device.memory.activationBytes = storeBytes + arenaBytes - device.memory.total();
    device.memory.scratchBytes = peak - storeBytes - arenaBytes;
  }
}

} // namespace allot
