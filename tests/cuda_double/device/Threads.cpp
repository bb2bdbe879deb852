// Runs a block's threads as fibers. A thread runs until it has to wait, and one that ends hands its fiber to
// the next, so a kernel that never waits switches stacks once for each block.
#include "tests/cuda_double/device/Threads.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>
#include <random>

/// Saves the caller's registers on its stack and that stack in `from`, and resumes `to`. `swapcontext` makes
/// a system call each time, which would take most of a reduction's time.
extern "C" void allotSwitchStack(void **from, void *to);
asm(R"(
  .pushsection .text
  .globl allotSwitchStack
  .hidden allotSwitchStack
  .type allotSwitchStack, @function
allotSwitchStack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  pop %rax
  jmp *%rax
  .popsection
)");

namespace allot::test {
namespace {

constexpr int warpSize = 32;
constexpr int savedRegisterCount = 6;
/// Not a power of two, or the tops of all stacks would share a few cache sets.
constexpr size_t stackWords = (128 * 1024 + 320) / sizeof(void *);
constexpr char poisonByte = '\xff';

HostIndex indexOf(uint64_t flat, HostEntry::Dimensions size) {
  return {static_cast<unsigned>(flat % size[0]), static_cast<unsigned>(flat / size[0] % size[1]),
          static_cast<unsigned>(flat / size[0] / size[1])};
}

struct Thread {
  HostIndex index = {};
  /// Null unless the thread has started and not ended.
  void *stack = nullptr;
  bool isWaiting = false;
  HostMeeting kind = HostMeeting::Barrier;
  int line = 0;
  unsigned mask = 0;
  int source = 0;
  uint64_t value = 0;
  uint64_t result = 0;
};

class GridRun {
public:
  GridRun(const HostCode &code, HostEntry::Dimensions block, void **arguments, uint64_t seed)
      : code(code), arguments(arguments), random(seed), threads(block[0] * block[1] * block[2]),
        arrivedLanes((threads.size() / warpSize) + 1) {
    running = this;
    code.gpu->blockSize = {block[0], block[1], block[2]};
    code.gpu->meet = [](HostMeeting kind, int line, unsigned mask, unsigned long long value,
                        int source) -> unsigned long long {
      return running->meet(kind, line, mask, value, source);
    };
    code.gpu->fail = [](const char *text) { running->fail(text); };
    for (size_t thread = 0; thread < threads.size(); ++thread)
      threads[thread].index = indexOf(thread, block);
  }

  std::string run(HostEntry::Dimensions grid) {
    code.gpu->gridSize = {grid[0], grid[1], grid[2]};
    uint64_t count = uint64_t{grid[0]} * grid[1] * grid[2];
    uint64_t step = 1 + (random() % count);
    while (std::gcd(step, count) != 1)
      ++step;
    uint64_t block = random() % count;
    for (uint64_t done = 0; done < count; ++done, block = (block + step) % count) {
      code.gpu->block = indexOf(block, grid);
      runBlock();
      if (!problem.empty())
        return "block " + std::to_string(block) + ", thread " + std::to_string(current) + ": " + problem;
    }
    return {};
  }

private:
  void runBlock() {
    std::ranges::fill(code.sharedMemory, poisonByte);
    usedStacks = 0;
    releaseAll();
    while (!ready.empty() && problem.empty()) {
      takeNext();
      allotSwitchStack(&scheduler, threads[current].stack ? threads[current].stack : newFiber());
    }
    auto stuck = std::ranges::find_if(threads, &Thread::isWaiting);
    if (problem.empty() && stuck != threads.end()) {
      current = static_cast<int>(stuck - threads.begin());
      problem = std::string(stuck->kind == HostMeeting::Barrier
                                ? "not every thread reaches the barrier"
                                : "not every named lane reaches the warp operation") +
                " on line " + std::to_string(stuck->line);
    }
  }

  /// The last thread to become ready goes first, so a warp runs as far ahead of the others as it may.
  void takeNext() {
    current = ready.back();
    ready.pop_back();
    code.gpu->thread = threads[current].index;
  }

  void *newFiber() {
    static std::vector<std::unique_ptr<void *[]>> stacks;
    if (usedStacks == stacks.size())
      stacks.push_back(std::make_unique_for_overwrite<void *[]>(stackWords));
    void **top = stacks[usedStacks++].get() + stackWords;
    // As after a call: the stack is one word short of being aligned to 16 bytes.
    *--top = nullptr;
    *--top = reinterpret_cast<void *>(+[] { running->runThreads(); });
    return static_cast<void *>(top - savedRegisterCount);
  }

  void runThreads() {
    for (;; takeNext()) {
      code.run(arguments);
      threads[current].stack = nullptr;
      if (ready.empty() || threads[ready.back()].stack)
        leaveFiber();
    }
  }

  void leaveFiber() {
    void *abandoned = nullptr;
    allotSwitchStack(&abandoned, scheduler);
  }

  void fail(const char *text) {
    problem = text;
    leaveFiber();
  }

  uint64_t meet(HostMeeting kind, int line, unsigned mask, uint64_t value, int source) {
    Thread &thread = threads[current];
    thread = {thread.index, nullptr, true, kind, line, mask, source, value};
    if (kind == HostMeeting::Barrier)
      arriveAtBarrier(line);
    else
      arriveInWarp(thread);
    allotSwitchStack(&thread.stack, scheduler);
    return thread.result;
  }

  void arriveAtBarrier(int line) {
    if (atBarrier++ > 0 && line != barrierLine)
      fail("threads wait at different barriers");
    barrierLine = line;
    if (atBarrier == threads.size())
      releaseAll();
  }

  void arriveInWarp(const Thread &thread) {
    unsigned own = 1U << (current % warpSize);
    if ((thread.mask & own) == 0)
      fail("the mask of a warp operation leaves out the calling lane");
    if (thread.kind == HostMeeting::Shuffle && (thread.mask >> thread.source & 1) == 0)
      fail("a shuffle reads a lane that its mask leaves out");
    unsigned &arrived = arrivedLanes[current / warpSize];
    arrived |= own;
    if ((arrived & thread.mask) != thread.mask)
      return;
    arrived &= ~thread.mask;

    int first = current - (current % warpSize);
    size_t released = ready.size();
    uint64_t ballot = 0;
    for (unsigned lanes = thread.mask; lanes != 0; lanes &= lanes - 1) {
      int lane = std::countr_zero(lanes);
      const Thread &other = threads[first + lane];
      if (other.kind != thread.kind || other.mask != thread.mask)
        fail("the lanes of a warp wait in different warp operations");
      ballot |= (other.value & 1) << lane;
      ready.push_back(first + lane);
    }
    for (int each : std::span(ready).subspan(released)) {
      Thread &other = threads[each];
      other.result = thread.kind == HostMeeting::Shuffle ? threads[first + other.source].value : ballot;
      other.isWaiting = false;
    }
    reorder(std::span(ready).subspan(released));
  }

  void releaseAll() {
    atBarrier = 0;
    ready.resize(threads.size());
    std::iota(ready.begin(), ready.end(), 0);
    reorder(ready);
    for (Thread &thread : threads)
      thread.isWaiting = false;
  }

  /// Either of two threads may come first, at a small part of the cost of a full shuffle.
  void reorder(std::span<int> order) {
    uint64_t draw = random();
    std::ranges::rotate(order, order.begin() + static_cast<ptrdiff_t>(draw / 2 % order.size()));
    if (draw % 2 == 0)
      std::ranges::reverse(order);
  }

  static inline GridRun *running = nullptr;

  const HostCode &code;
  void **arguments;
  std::mt19937_64 random;
  std::vector<Thread> threads;
  /// For each warp, the lanes that wait in a warp operation.
  std::vector<unsigned> arrivedLanes;
  std::vector<int> ready;
  int current = 0;
  size_t atBarrier = 0;
  int barrierLine = 0;
  size_t usedStacks = 0;
  void *scheduler = nullptr;
  std::string problem;
};

} // namespace

std::string runGrid(const HostCode &code, HostEntry::Dimensions grid, HostEntry::Dimensions block,
                    void **arguments, uint64_t seed) {
  static std::mutex turn;
  std::scoped_lock lock(turn);
  return GridRun(code, block, arguments, seed).run(grid);
}

} // namespace allot::test
