#include "codegen/memory/AssignBuffers.h"

#include "ir/plan/Loops.h"
#include "ir/support/ProgramName.h"

#include <llvm/Support/MathExtras.h>

#include <climits>
#include <deque>
#include <map>
#include <numeric>

namespace allot {
namespace {

using plan::BufferId;
using plan::Space;

/// Positions of steps, both inclusive.
struct Lifetime {
  int first = INT_MAX, last = -1;

  void include(int position) { *this = {std::min(first, position), std::max(last, position)}; }
  bool meets(const Lifetime &other) const { return first <= other.last && other.first <= last; }
};

/// Buffers that lie end to end.
using BufferChain = llvm::SmallVector<int, 1>;

std::vector<BufferChain> findChains(llvm::ArrayRef<plan::Program> programs, Space space, size_t bufferCount) {
  std::vector<BufferChain> chains;
  std::vector<bool> isTaken(bufferCount);
  auto take = [&](BufferChain &chain, BufferId buffer) {
    if (buffer.space == space && !isTaken[buffer.index]) {
      isTaken[buffer.index] = true;
      chain.push_back(buffer.index);
    }
  };
  for (const plan::Program &program : programs)
    for (const plan::Step &step : program.steps) {
      const auto *collective = std::get_if<plan::Collective>(&step.work);
      if (!collective || collective->conversions.size() < 2)
        continue;
      for (auto side : {&plan::Conversion::from, &plan::Conversion::to}) {
        BufferChain &chain = chains.emplace_back();
        for (const plan::Conversion &conversion : collective->conversions)
          take(chain, (conversion.*side).buffer);
      }
    }
  for (size_t index = 0; index < bufferCount; ++index)
    take(chains.emplace_back(), {space, static_cast<int>(index)});
  llvm::erase_if(chains, [](const BufferChain &chain) { return chain.empty(); });
  return chains;
}

/// Sets the offsets of the chain's buffers, and gives its end.
int64_t layOut(plan::MemoryPlan &memory, const BufferChain &chain, int device, int64_t offset) {
  for (int index : chain) {
    plan::Buffer &buffer = memory.buffers[index];
    plan::Allocation &allocation = buffer.onDevice[device];
    allocation.offsetBytes = allocation.sizeBytes == 0 ? 0 : offset;
    offset +=
        buffer.slotCount * static_cast<int64_t>(llvm::alignTo(allocation.sizeBytes, plan::bufferAlignment));
  }
  return offset;
}

/// For each step, the last one during which it may still be running. A collective may run until a compute
/// step needs its result, or that of a later one in the same queue. Reusing its memory sooner would stall
/// that compute.
std::vector<int> likelyEnds(const plan::Program &program, int transfersKept) {
  std::vector<int> ends(program.steps.size());
  std::iota(ends.begin(), ends.end(), 0);
  std::map<BufferId, int> transferWriting;
  std::deque<int> underWay;
  for (int position = 0; transfersKept > 0 && position < std::ssize(ends); ++position) {
    const plan::Step &step = program.steps[position];
    const auto *collective = std::get_if<plan::Collective>(&step.work);
    if (collective && collective->kind != plan::CollectiveKind::Local) {
      if (std::ssize(underWay) == transfersKept) {
        ends[underWay.front()] = position - 1;
        underWay.pop_front();
      }
      underWay.push_back(position);
      for (const plan::Conversion &conversion : collective->conversions)
        transferWriting[conversion.to.buffer] = position;
      continue;
    }
    forEachBuffer(step, [&](BufferId buffer, plan::BufferUse) {
      auto writer = transferWriting.find(buffer);
      for (; writer != transferWriting.end() && !underWay.empty() && underWay.front() <= writer->second;
           underWay.pop_front())
        ends[underWay.front()] = position - 1;
    });
  }
  for (int position : underWay)
    ends[position] = static_cast<int>(ends.size()) - 1;
  // What follows a section in the program is not what follows it in time.
  for (const plan::Loop &loop : program.loops) {
    for (int position = 0; position < loop.begin(); ++position)
      ends[position] = std::min(ends[position], loop.begin() - 1);
    for (const plan::Section &section : loop.sections)
      for (int position = section.begin; position < section.end; ++position)
        ends[position] = std::min(ends[position], section.end - 1);
  }
  return ends;
}

/// Any section of a loop may run, for another micro-batch, between two others. So a buffer that is not local
/// to one of them is live throughout.
void spanLoop(Lifetime &lifetime, const plan::Loop &loop) {
  auto holds = [&](const plan::Section &section) {
    return section.begin <= lifetime.first && lifetime.last < section.end;
  };
  if (lifetime.meets({loop.begin(), loop.end() - 1}) && llvm::none_of(loop.sections, holds)) {
    lifetime.include(loop.begin());
    lifetime.include(loop.end() - 1);
  }
}

/// For programs that run one after another in the arena of the first.
std::vector<Lifetime> findLifetimes(llvm::ArrayRef<plan::Program> programs, int transfersKept) {
  std::vector<Lifetime> lifetimes(programs.front().arena.buffers.size());
  int begin = 0;
  for (const plan::Program &program : programs) {
    int end = begin + static_cast<int>(program.steps.size());
    auto include = [&](BufferId buffer, int position) {
      if (buffer.space != Space::Arena)
        return;
      Lifetime &lifetime = lifetimes[buffer.index];
      lifetime.include(lifetime.first < begin ? end : position);
    };
    std::vector<int> ends = likelyEnds(program, transfersKept);
    for (int position = 0; position < std::ssize(program.steps); ++position)
      forEachBuffer(program.steps[position], [&](BufferId buffer, plan::BufferUse) {
        include(buffer, begin + position);
        include(buffer, begin + ends[position]);
      });
    for (const plan::Input &input : program.inputs)
      for (const plan::Distributed &copy : input.copies) {
        include(copy.buffer, begin);
        include(copy.buffer, end);
      }
    for (const plan::Output &output : program.outputs)
      include(output.value.buffer, end);
    for (const plan::Check &check : program.checks)
      include(check.buffer, end);
    begin = end + 1;
  }
  for (const plan::Loop &loop : programs.front().loops)
    for (Lifetime &lifetime : lifetimes)
      spanLoop(lifetime, loop);
  return lifetimes;
}

/// Largest first, each at the lowest offset that is free throughout its lifetime.
std::vector<int64_t> packByLifetime(llvm::ArrayRef<int64_t> sizes, llvm::ArrayRef<Lifetime> lifetimes) {
  struct Placed {
    int64_t offset, end;
    Lifetime lifetime;
  };
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  llvm::stable_sort(order, [&](size_t a, size_t b) { return sizes[a] > sizes[b]; });
  std::vector<int64_t> offsets(sizes.size());
  std::vector<Placed> byOffset;
  for (size_t chain : order) {
    if (sizes[chain] == 0)
      break;
    int64_t &offset = offsets[chain];
    for (const Placed &other : byOffset) {
      if (other.offset >= offset + sizes[chain])
        break;
      if (other.lifetime.meets(lifetimes[chain]))
        offset = std::max(offset, other.end);
    }
    byOffset.insert(
        llvm::partition_point(byOffset, [&](const Placed &other) { return other.offset <= offset; }),
        {offset, offset + sizes[chain], lifetimes[chain]});
  }
  return offsets;
}

void assignArena(llvm::MutableArrayRef<plan::Program> programs, int deviceCount, int transfersKept) {
  plan::MemoryPlan &arena = programs.front().arena;
  std::vector<Lifetime> lifetimes = findLifetimes(programs, transfersKept);
  for (auto [buffer, lifetime] : llvm::zip(arena.buffers, lifetimes))
    if (lifetime.last < 0)
      buffer.onDevice.assign(deviceCount, {});

  std::vector<BufferChain> chains = findChains(programs, Space::Arena, arena.buffers.size());
  std::vector<Lifetime> blockLifetimes(chains.size());
  for (auto [chain, whole] : llvm::zip(chains, blockLifetimes))
    for (int index : chain)
      whole = {std::min(whole.first, lifetimes[index].first), std::max(whole.last, lifetimes[index].last)};

  // Devices that hold the same sizes, as most do, share one packing.
  std::map<std::vector<int64_t>, std::vector<int64_t>> packings;
  arena.sizeBytes.assign(deviceCount, 0);
  for (int device = 0; device < deviceCount; ++device) {
    std::vector<int64_t> sizes(chains.size());
    for (auto [chain, size] : llvm::zip(chains, sizes))
      size = layOut(arena, chain, device, 0);
    auto [packing, isNew] = packings.try_emplace(sizes);
    if (isNew)
      packing->second = packByLifetime(sizes, blockLifetimes);
    for (auto [chain, offset] : llvm::zip(chains, packing->second))
      arena.sizeBytes[device] = std::max(arena.sizeBytes[device], layOut(arena, chain, device, offset));
  }
  for (plan::Program &later : programs.drop_front())
    later.arena = arena;
}

} // namespace

void assignArenas(plan::Plan &plan, int transfersKept) {
  for (plan::Program &program : plan.programs)
    for (auto [buffer, slotCount] :
         llvm::zip_equal(program.arena.buffers, plan::slotsNeeded(program, plan.maxBatch)))
      buffer.slotCount = slotCount;
  for (llvm::MutableArrayRef<plan::Program> rest = plan.programs; !rest.empty();) {
    size_t count = programKindOf(rest.front().name) == ProgramName::Forward ? 2 : 1;
    assignArena(rest.take_front(count), plan.deviceCount(), transfersKept);
    rest = rest.drop_front(count);
  }
}

void assignStore(plan::Plan &plan) {
  std::vector<BufferChain> chains = findChains(plan.programs, Space::Store, plan.store.buffers.size());
  plan.store.sizeBytes.assign(plan.deviceCount(), 0);
  for (auto [device, end] : llvm::enumerate(plan.store.sizeBytes))
    for (const BufferChain &chain : chains)
      end = layOut(plan.store, chain, static_cast<int>(device), end);
}

} // namespace allot
