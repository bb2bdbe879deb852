#include "codegen/cpu/LoopSchedule.h"

#include "codegen/cpu/StageProfile.h"
#include "codegen/kernel/KernelAnalysis.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::cpu {
namespace {

/// Less work than this does not pay for waking a thread.
constexpr double minWorkPerThread = 1 << 16;
/// The work of a body whose length, more than memory, sets its speed.
constexpr int heavyWork = 20;
/// The rows that are walked side by side. Elementwise work on several large streams takes half as many.
constexpr int64_t rowsPerBlock = 8;
/// The most parallel points, times copies, that a reduction may keep in scratch.
constexpr int64_t maxSlotElements = 1 << 18;
/// A stage with this many iterations is likely to miss the caches, and repays a longer compilation.
constexpr double manyIterations = 1 << 18;
constexpr int64_t lookaheadElements = 1024;

/// The lanes that each loop has in a vector.
using Lanes = llvm::SmallVector<int64_t, 6>;

class Scheduler {
public:
  Scheduler(const plan::SymbolicKernel &kernel, int threadCount, int vectorBytes)
      : kernel(kernel), profiles(profileStages(kernel)), maxThreads(threadCount), width(vectorBytes / 4) {
    for (int loop = 0; loop < kernel.parallelCount; ++loop)
      pointCount *= extent(loop);
    for (int stage = 0; stage < stageCount(); ++stage)
      if (profiles[stage].totalWork() > profiles[heaviest].totalWork())
        heaviest = stage;
  }

  LoopSchedule run() const {
    LoopSchedule schedule;
    if (kernel.stages.empty())
      return schedule;
    Nest fused = fusedNest();
    if (isBetterApart(fused)) {
      for (int stage = 0; stage < stageCount(); ++stage)
        schedule.nests.push_back(separateNest(stage));
      assignSlots(schedule);
    } else {
      schedule.nests.push_back(fused);
    }
    for (const Nest &nest : schedule.nests)
      schedule.threadCount = std::max(schedule.threadCount, nest.threadCount);
    return schedule;
  }

private:
  int stageCount() const { return static_cast<int>(kernel.stages.size()); }
  int64_t extent(int loop) const { return kernel.extent(loop); }
  bool isParallel(int loop) const { return loop < kernel.parallelCount; }
  int64_t pieceCount(const Level &level) const { return extent(level.loop) / level.step; }

  //===--- Vector lanes ---===//

  /// The cost of a stage whose vectors lie along `loop`.
  double costAlong(int stage, int loop) const {
    const StageProfile &profile = profiles[stage];
    auto lanes = static_cast<double>(std::min(extent(loop), width));
    double cost = profile.totalWork() / lanes / 2;
    for (const plan::Stream &stream : profile.streams) {
      double stride = stream.steps[loop];
      double each = stream.isRegularAlong(loop) ? 1 : 2;
      if (stream.computed[loop])
        each = 2;
      else if (stride <= 1)
        each = stride / lanes;
      else if (stride <= 4 && !stream.isStore())
        each = 0.4;
      cost += each * stream.elements;
    }
    // Each result is then gathered from the lanes of a vector.
    if (!isParallel(loop))
      cost += 6 * static_cast<double>(pointCount * kernel.stages[stage].reductions.size());
    return cost;
  }

  /// Whether a tile over both loops is better than a vector along `first`: because a large stream is
  /// contiguous only along `second`, or because `first` is too short to fill a vector.
  bool tilesWell(const StageProfile &profile, int first, int second) const {
    bool transposes = false;
    bool continues = extent(first) <= 4;
    for (const plan::Stream &stream : profile.streams) {
      if (!stream.isRegularAlong(first) || !stream.isRegularAlong(second))
        return false;
      // A load with small gaps is cheaper than folding the lanes of a stage's own loop.
      double nearStride = isParallel(second) || stream.isStore() ? 1 : 4;
      transposes |= stream.steps[first] > nearStride && stream.steps[second] == 1 &&
                    4 * stream.elements >= profile.iterations;
      continues &= stream.steps[second] <= static_cast<double>(extent(first));
    }
    return transposes || continues;
  }

  /// Several vectors at once hide the latency of reductions and long bodies, but take longer to compile.
  int64_t unrolledWidth(int stage, int loop) const {
    const StageProfile &profile = profiles[stage];
    int64_t accumulatorBytes = 0;
    for (int id : kernel.stages[stage].reductions) {
      const plan::Instruction &reduce = kernel.instructions[id];
      accumulatorBytes +=
          std::max<int64_t>(4, sizeInBytes(reduce.type)) * (isArgReduction(reduce.reduction) ? 3 : 1);
    }
    int work = profile.workAlong(only(loop));
    if (profile.totalWork() < minWorkPerThread || work > 5 * heavyWork || accumulatorBytes > 16)
      return width;
    bool longChain = accumulatorBytes == 0 ? work > heavyWork : profile.terms > maxNarrowSumTerms;
    return longChain && accumulatorBytes <= 4 && work <= 2 * heavyWork && profile.iterations >= manyIterations
               ? 4 * width
               : 2 * width;
  }

  Lanes chooseLanes(int stage, bool withParallelLoops) const {
    const StageProfile &profile = profiles[stage];
    // Lanes along a stage's own loop could add to one element at once.
    llvm::SmallVector<int, 6> candidates;
    for (int loop : llvm::reverse(profile.loops))
      if (isParallel(loop) ? withParallelLoops : !profile.accumulates)
        candidates.push_back(loop);
    Lanes lanes(kernel.loops.size(), 1);
    if (candidates.empty())
      return lanes;

    int first = *llvm::min_element(candidates,
                                   [&](int a, int b) { return costAlong(stage, a) < costAlong(stage, b); });
    for (int second : candidates)
      if (second != first && tilesWell(profile, first, second)) {
        bool large = std::min(extent(first), extent(second)) > 4;
        for (int loop : {first, second})
          lanes[loop] = std::min<int64_t>(extent(loop), large && profile.work > heavyWork ? 4 : 8);
        return lanes;
      }
    bool gathers = llvm::any_of(profile.streams, [&](const plan::Stream &stream) {
      return stream.steps[first] > 1 || stream.computed[first];
    });
    // The last tile of a loop whose extent varies costs as much as a whole one.
    bool mayBeShort =
        !kernel.loops[first].isConstant() && kernel.rangeOf(kernel.loops[first]).lowest < 16 * width;
    lanes[first] = std::min(extent(first), gathers || mayBeShort ? width : unrolledWidth(stage, first));
    return lanes;
  }

  //===--- Levels ---===//

  /// The iterations of parallel loops that lie nearer in memory than all of the stage's own loops.
  int64_t rowLength(int stage) const {
    int64_t length = 1;
    for (int loop : llvm::reverse(profiles[stage].loops)) {
      if (!isParallel(loop))
        break;
      length *= extent(loop);
    }
    return length;
  }

  static int64_t largeStreamCount(const StageProfile &profile) {
    return llvm::count_if(profile.streams,
                          [&](const plan::Stream &stream) { return stream.elements == profile.iterations; });
  }

  /// Whether it pays to walk `outer` inside `inner`, a few rows at a time, and so to repeat less of the
  /// arithmetic that does not depend on it.
  static bool hoistsAcrossRows(const StageProfile &profile, int outer, int inner) {
    return profile.workAlong(only(outer) | only(inner)) - profile.workAlong(only(outer)) >= 8;
  }

  /// `levels`, with the last but one cut into blocks of `size` whose pieces are walked innermost.
  Levels blocked(Levels levels, int64_t size) const {
    Level &outer = levels[levels.size() - 2];
    Level within = outer;
    outer.step = std::min(size, extent(outer.loop));
    levels.push_back(within);
    return levels;
  }

  /// The largest size up to `limit` that leaves no remainder, if that is near it. Remainders need more code.
  int64_t evenBlock(int loop, int64_t step, int64_t limit) const {
    int64_t largest = std::max<int64_t>(limit / step, 1) * step;
    for (int64_t size = largest; 2 * size > largest; size -= step)
      if (extent(loop) % size == 0)
        return size;
    return std::min(largest, extent(loop));
  }

  Levels parallelLevels(int stage, const Lanes &lanes) const {
    const StageProfile &profile = profiles[stage];
    Levels levels;
    for (int loop : profile.loops)
      if (isParallel(loop))
        levels.push_back({loop, lanes[loop]});
    if (levels.size() < 2 || profile.terms > 1 || pieceCount(levels.back()) < 2)
      return levels;
    Level outer = levels[levels.size() - 2];
    // A transposition uses whole cache lines on both sides if it takes two tiles at a time.
    if (outer.step > 1 && extent(outer.loop) >= 16 * outer.step)
      return blocked(levels, 2 * outer.step);
    if (outer.step == 1 && hoistsAcrossRows(profile, outer.loop, levels.back().loop))
      return blocked(levels,
                     evenBlock(outer.loop, 1, rowsPerBlock / (largeStreamCount(profile) > 1 ? 2 : 1)));
    return levels;
  }

  /// The stage's own loops, outermost first.
  llvm::SmallVector<int, 6> orderedLoops(int stage) const {
    const plan::Stage &body = kernel.stages[stage];
    if (plan::countsPositions(body, kernel))
      return llvm::to_vector<6>(body.loops);
    llvm::SmallVector<int, 6> loops = profiles[stage].loops;
    llvm::erase_if(loops, [&](int loop) { return isParallel(loop); });
    return loops;
  }

  /// Unrolls the innermost levels while they stay small, as the taps of a window do.
  StageSchedule stageSchedule(int stage, const Lanes &lanes) const {
    StageSchedule schedule{.stage = stage};
    for (int loop : orderedLoops(stage))
      schedule.levels.push_back({loop, lanes[loop]});
    LoopSet vectorLoops = 0;
    for (int loop : profiles[stage].loops)
      vectorLoops |= lanes[loop] > 1 ? only(loop) : 0;
    int work = vectorLoops != 0 ? profiles[stage].workAlong(vectorLoops) : profiles[stage].work;
    int64_t copies = 1;
    for (Level &level : llvm::reverse(schedule.levels)) {
      copies *= pieceCount(level);
      if (level.step > 1 || copies > 9 || copies * work > 160)
        break;
      level.unrolled = true;
    }
    schedule.lookahead = lookaheadOf(stage, schedule.levels);
    return schedule;
  }

  /// Whether the stage is elementwise work along the short rows of three or more large tensors, as the
  /// backward pass of a normalisation is.
  bool mapsShortRows(const StageProfile &profile) const {
    if (profile.terms > 1 || profile.loops.size() < 2 || largeStreamCount(profile) < 3)
      return false;
    int row = profile.loops.back();
    return extent(row) <= lookaheadElements && llvm::all_of(profile.streams, [&](const plan::Stream &stream) {
             return stream.steps[row] <= 1 && stream.isRegularAlong(row);
           });
  }

  /// The processor's own prefetching falls behind on short rows, above all where a block of them is walked
  /// column by column. Nor does one stream along a long row keep memory busy by itself, though with more of
  /// those, prefetching only costs time.
  Lookahead lookaheadOf(int stage, const Levels &levels) const {
    const StageProfile &profile = profiles[stage];
    if (profile.iterations < manyIterations)
      return {};
    if (mapsShortRows(profile))
      return {profile.loops.end()[-2],
              std::max<int64_t>(2, lookaheadElements / extent(profile.loops.back()))};
    bool isOneStream = kernel.stages[stage].stores.empty() && largeStreamCount(profile) <= 1;
    if (profile.terms <= maxNarrowSumTerms || (rowLength(stage) == 1 && !isOneStream))
      return {};
    return {levels.back().loop, std::max(rowsPerBlock, lookaheadElements / rowLength(stage))};
  }

  //===--- Threads ---===//

  int usefulThreads(double work) const {
    return static_cast<int>(std::clamp<double>(work / minWorkPerThread, 1, maxThreads));
  }

  double speedup(const Level &level, int64_t threads) const {
    int64_t pieces = pieceCount(level);
    int64_t longest =
        (llvm::divideCeilSigned(pieces, threads) * level.step) + (extent(level.loop) % level.step);
    return static_cast<double>(extent(level.loop)) / static_cast<double>(longest);
  }

  /// Shares the outermost level, unless one further in keeps the threads much busier.
  void share(Nest &nest, int parallelThreads, int reducingThreads) const {
    double best = 1;
    LoopSet seen = 0;
    for (auto [position, level] : llvm::enumerate(nest.levels)) {
      int64_t threads =
          std::min<int64_t>(isParallel(level.loop) ? parallelThreads : reducingThreads, pieceCount(level));
      if (!contains(seen, level.loop) && speedup(level, threads) > 1.15 * best) {
        best = speedup(level, threads);
        nest.threadCount = static_cast<int>(threads);
        nest.sharedLevel = static_cast<int>(position);
      }
      seen |= only(level.loop);
    }
  }

  //===--- Nests ---===//

  Nest fusedNest() const {
    Lanes lanes = chooseLanes(heaviest, /*withParallelLoops=*/true);
    Nest nest{.levels = parallelLevels(heaviest, lanes)};
    bool parallelLanes = llvm::any_of(nest.levels, [&](const Level &level) { return lanes[level.loop] > 1; });
    double work = 0;
    for (int stage = 0; stage < stageCount(); ++stage) {
      bool scalar = profiles[stage].accumulates;
      if (scalar || !parallelLanes)
        nest.stages.push_back(
            stageSchedule(stage, scalar ? Lanes(lanes.size(), 1) : chooseLanes(stage, false)));
      else
        nest.stages.push_back(stageSchedule(stage, lanes));
      work += profiles[stage].totalWork();
    }
    share(nest, usefulThreads(work), 1);
    return nest;
  }

  bool isBetterApart(const Nest &fused) const {
    const StageProfile &profile = profiles[heaviest];
    if (profile.terms <= 4 * rowsPerBlock || pointCount > maxSlotElements)
      return false;
    if (rowLength(heaviest) > 1)
      return true;
    double gained = fused.threadCount > 1 ? speedup(fused.levels[fused.sharedLevel], fused.threadCount) : 1;
    return !profile.accumulates && gained < 0.7 * usefulThreads(profile.totalWork());
  }

  Nest separateNest(int stage) const {
    const StageProfile &profile = profiles[stage];
    Lanes lanes = chooseLanes(stage, /*withParallelLoops=*/true);
    Nest nest{.stages = {stageSchedule(stage, lanes)}};

    // A block of the stage's innermost iterations is reduced in registers. The rest move outside.
    bool sweepsRows = !profile.loops.empty() && rowLength(stage) > lanes[profile.loops.back()];
    int64_t room = sweepsRows ? rowsPerBlock : maxNarrowSumTerms;
    Lanes steps = lanes;
    for (Level &level : llvm::reverse(nest.stages[0].levels)) {
      steps[level.loop] = evenBlock(level.loop, level.step, room * level.step);
      room = std::max<int64_t>(room / llvm::divideCeilSigned(steps[level.loop], level.step), 1);
    }
    for (int loop : profile.loops)
      nest.levels.push_back({loop, steps[loop]});

    int threads = usefulThreads(profile.totalWork());
    int64_t copies = kernel.stages[stage].reductions.empty() ? threads : maxSlotElements / pointCount;
    share(nest, threads, profile.accumulates ? 1 : static_cast<int>(std::min<int64_t>(threads, copies)));
    return nest;
  }

  void assignSlots(LoopSchedule &schedule) const {
    schedule.slotStrides.resize(kernel.loops.size());
    int64_t stride = 1;
    for (int loop : llvm::reverse(profiles[heaviest].loops))
      if (isParallel(loop))
        schedule.slotStrides[loop] = std::exchange(stride, stride * extent(loop));

    auto allocate = [&](int64_t elementBytes) {
      int64_t bytes = llvm::divideCeilSigned(pointCount * elementBytes, cacheLineBytes) * cacheLineBytes;
      return std::exchange(schedule.copyBytes, schedule.copyBytes + bytes);
    };
    int mostCopies = 1;
    for (auto [position, nest, stage] : llvm::enumerate(schedule.nests, kernel.stages))
      for (int id : stage.reductions) {
        Slot &slot = schedule.slots[id];
        slot.nest = static_cast<int>(position);
        slot.valueOffsetBytes = allocate(sizeof(double));
        if (isArgReduction(kernel.instructions[id].reduction))
          slot.positionOffsetBytes = allocate(sizeof(int32_t));
        if (nest.threadCount > 1 && !isParallel(nest.levels[nest.sharedLevel].loop))
          slot.copyCount = nest.threadCount;
        mostCopies = std::max(mostCopies, slot.copyCount);
      }
    schedule.scratchBytes = mostCopies * schedule.copyBytes;
  }

  const plan::SymbolicKernel &kernel;
  std::vector<StageProfile> profiles;
  int maxThreads;
  /// The F32 lanes of a vector register.
  int64_t width;
  int64_t pointCount = 1;
  /// The stage with the most work, whose needs come first.
  int heaviest = 0;
};

} // namespace

LoopSchedule scheduleKernel(const plan::SymbolicKernel &kernel, int threadCount, int vectorBytes) {
  return Scheduler(kernel, threadCount, vectorBytes).run();
}

} // namespace allot::cpu
