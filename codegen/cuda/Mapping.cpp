#include "codegen/cuda/Mapping.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/Support/MathExtras.h>

#include <bit>
#include <cmath>

namespace allot::cuda {
namespace {

using llvm::divideCeilSigned;

/// With four 16-byte loads in flight each, this many threads on a multiprocessor saturate memory.
constexpr int64_t busyThreads = 1024;
/// More would leave a thread under 128 registers.
constexpr int64_t maxRowLanes = 512;
/// A loop this short stays in one thread. The second limit holds where there are too few points to fill the
/// GPU.
constexpr int64_t maxWindowTerms = 32;
constexpr int64_t maxIdleWindowTerms = 9;
/// A second launch costs about as much as this many trips through memory.
constexpr int64_t tripsWorthCutting = 32;
/// Less work than this is over in one trip through memory anyway.
constexpr int64_t minVectorisedIterations = 2048;

int64_t roundUpToPower(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }
int64_t roundDownToPower(int64_t count) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(count, 1)));
}
int64_t roundUp(int64_t count, int64_t unit) { return divideCeilSigned(count, unit) * unit; }

Loops parallelLoops(const Kernel &kernel) { return llvm::to_vector<6>(llvm::seq(kernel.parallelCount)); }

/// `loops`, from the one that moves furthest through memory to the nearest. Each is judged by the first of
/// `streams` that depends on it.
Loops inMemoryOrder(Loops loops, llvm::ArrayRef<Stream> streams) {
  auto distance = [&](int loop) -> std::pair<double, size_t> {
    for (auto [rank, stream] : llvm::enumerate(streams))
      if (stream.steps[loop] > 0)
        return {stream.steps[loop], rank};
    return {INFINITY, 0};
  };
  llvm::stable_sort(loops, [&](int a, int b) { return distance(a) > distance(b); });
  return loops;
}

/// Stores are given first place, since a partly written sector costs more than a partly read one.
std::vector<Stream> storesFirst(std::vector<Stream> streams) {
  std::ranges::stable_partition(streams, [](const Stream &stream) { return stream.isStore(); });
  return streams;
}

Walk scalarWalk(const AccessAnalysis &analysis, const Loops &loops) {
  return {loops, 1, analysis.pointCount(loops)};
}

/// The widest walk in which most of what `stages` move along its last loop moves as vectors.
Walk widestWalk(const AccessAnalysis &analysis, const Loops &loops, llvm::ArrayRef<plan::Stage> stages) {
  Walk walk = scalarWalk(analysis, loops);
  if (loops.empty())
    return walk;
  int64_t iterations = 0;
  size_t valueCount = 0;
  for (const plan::Stage &stage : stages) {
    iterations = std::max(iterations, analysis.pointCount(stage.loops) *
                                          analysis.pointCount(parallelLoops(analysis.kernel)));
    valueCount =
        std::max(valueCount, plan::neededBy(stage, analysis.kernel).count() + (8 * stage.reductions.size()));
  }
  std::vector<Stream> streams = analysis.streamsOf(stages);
  for (int width : {4, 2}) {
    // Each value takes a register for each element.
    if (iterations < minVectorisedIterations || valueCount * width > 400 ||
        !isMultiple(analysis.kernel.loops[loops.back()], width))
      continue;
    double vectorBytes = 0;
    double scalarBytes = 0;
    for (const Stream &stream : streams)
      if (stream.loops[loops.back()])
        (isVector(analysis, *stream.access, loops.back(), width) ? vectorBytes : scalarBytes) += stream.bytes;
    if (vectorBytes >= 3 * scalarBytes)
      return {loops, width, walk.steps / width};
  }
  return walk;
}

/// About `count` pieces of `walk`, each a multiple of `unit` steps.
Pieces cutInto(int64_t count, const Walk &walk, int64_t unit) {
  int64_t steps = roundUp(divideCeilSigned(walk.steps, std::max<int64_t>(count, 1)), unit);
  return {divideCeilSigned(walk.steps, steps), steps, unit};
}

Pass withTeams(Kernel kernel, Teams teams) {
  int64_t threads = teams.stride * teams.lanes;
  if (teams.stride == 1) {
    int64_t all = teams.points.steps * teams.lanes * (teams.lanes == 1 ? teams.pieces.count : 1);
    threads = std::max(threads, std::min(usualBlockThreads, roundUp(all, warpThreads)));
  }
  return {std::move(kernel), std::move(teams), threads};
}

Teams oneLaneEach(const AccessAnalysis &analysis, const Loops &points, llvm::ArrayRef<Loops> stageLoops) {
  Teams teams{.points = widestWalk(analysis, points, analysis.kernel.stages)};
  for (const Loops &loops : stageLoops)
    teams.stages.push_back(scalarWalk(analysis, loops));
  return teams;
}

/// A warp or part of one for a short row, and more as rows get long or few.
int64_t lanesForRows(int64_t rows, int64_t steps, int64_t busy) {
  int64_t lanes = std::min(warpThreads, roundUpToPower(steps));
  while (lanes < maxRowLanes && steps > lanes * (rows < busy / lanes ? 2 : 8))
    lanes *= 2;
  return lanes;
}

/// Lanes down the columns until the GPU is busy, but a warp still reads whole lines of a row.
void shareColumns(Teams &teams, int64_t steps, int64_t busy) {
  int64_t columns = roundUpToPower(teams.points.steps);
  int64_t fewestColumns = std::min<int64_t>(columns, teams.points.width > 1 ? 8 : 16);
  teams.lanes =
      roundDownToPower(std::min({busy / teams.points.steps, steps / 4, usualBlockThreads / fewestColumns}));
  if (teams.lanes > 1)
    teams.stride = std::max(std::min(columns, usualBlockThreads / teams.lanes), warpThreads / teams.lanes);
}

/// The loop along which a load is contiguous, if that is not `written`, and it moves along that too.
std::optional<int> transposedLoop(const Stream &stream, int written) {
  if (stream.isStore() || stream.steps[written] <= 2)
    return std::nullopt;
  const double *unit = llvm::find(stream.steps, 1);
  return unit == stream.steps.end() ? std::nullopt : std::optional<int>(unit - stream.steps.begin());
}

std::optional<Tiles> findTiles(const AccessAnalysis &analysis, Loops loops) {
  int written = loops.pop_back_val();
  std::vector<Stream> streams = analysis.streamsOf(analysis.kernel.stages);
  auto heaviest =
      llvm::find_if(streams, [&](const Stream &stream) { return transposedLoop(stream, written); });
  if (heaviest == streams.end() || heaviest->bytes * 8 < streams.front().bytes)
    return std::nullopt;

  Tiles tiles{.read = {*transposedLoop(*heaviest, written)}, .written = {written}};
  auto firstSize = [&](int loop) {
    return analysis.extent(loop) <= 49 ? analysis.extent(loop) : warpThreads;
  };
  // A side that is short is taken whole, and the other grows to give each thread four elements.
  for (auto [side, other] : {std::pair(&tiles.read, written), std::pair(&tiles.written, tiles.read.loop)}) {
    int64_t room = roundDownToPower(4 * usualBlockThreads / firstSize(other));
    side->size = std::max(firstSize(side->loop), std::min(room, analysis.extent(side->loop)));
  }
  if (tiles.read.size * tiles.written.size < usualBlockThreads)
    return std::nullopt;
  llvm::erase(loops, tiles.read.loop);
  tiles.others = scalarWalk(analysis, loops);
  for (const Stream &stream : streams) {
    if (transposedLoop(stream, written) != tiles.read.loop)
      continue;
    int64_t bytes = tiles.written.size * (tiles.read.size + 1) *
                    sizeInBytes(analysis.kernel.instructions[stream.load].type);
    if (tiles.sharedBytes + bytes <= maxSharedBytes) {
      tiles.loads.push_back(stream.load);
      tiles.sharedBytes += bytes;
    }
  }
  return tiles;
}

/// The work that depends on no loop but `loop`.
int workAlongOnly(const AccessAnalysis &analysis, int loop) {
  int work = 0;
  for (int id = 0; id < std::ssize(analysis.kernel.instructions); ++id)
    if (!analysis.loopsOf(id).test(analysis.setOf(loop)))
      work += workOf(analysis.kernel.instructions[id]);
  return work;
}

} // namespace

Pass mapStages(const Kernel &kernel, int multiprocessorCount, bool mayCut) {
  AccessAnalysis analysis(kernel);
  std::vector<Loops> stageLoops;
  size_t longest = 0;
  for (auto [index, stage] : llvm::enumerate(kernel.stages)) {
    Loops loops(stage.loops.begin(), stage.loops.end());
    stageLoops.push_back(
        plan::countsPositions(stage, kernel) ? loops : inMemoryOrder(loops, analysis.streamsOf(stage)));
    if (analysis.pointCount(loops) > analysis.pointCount(stageLoops[longest]))
      longest = index;
  }
  const Loops &inner = stageLoops[longest];
  int64_t terms = analysis.pointCount(inner);
  std::vector<Stream> streams = analysis.streamsOf(kernel.stages);
  Loops points = inMemoryOrder(parallelLoops(kernel), streams);
  bool hasRows =
      !inner.empty() &&
      (points.empty() || inMemoryOrder({points.back(), inner.back()}, streams).back() == inner.back());
  int64_t busy = busyThreads * multiprocessorCount;
  bool isShort = terms <= (analysis.pointCount(points) < busy / 4 ? maxIdleWindowTerms : maxWindowTerms);
  if (isShort && (!hasRows || analysis.extent(inner.back()) < 8))
    return withTeams(kernel, oneLaneEach(analysis, inMemoryOrder(points, storesFirst(streams)), stageLoops));

  Teams teams = oneLaneEach(analysis, points, stageLoops);
  if (hasRows) {
    teams.points = scalarWalk(analysis, points);
    for (auto [walk, stage] : llvm::zip_equal(teams.stages, kernel.stages))
      walk = widestWalk(analysis, walk.loops, stage);
    teams.lanes = lanesForRows(teams.points.steps, teams.stages[longest].steps, busy);
  } else {
    // Vectors would leave still more of the GPU idle.
    if (analysis.pointCount(points) * terms < busy)
      teams.points = scalarWalk(analysis, points);
    shareColumns(teams, terms, busy);
  }

  const Walk &walk = teams.stages[longest];
  int64_t room = busy / teams.lanes / roundUp(teams.points.steps, teams.stride);
  if (mayCut && room >= 3 && walk.steps > teams.lanes * tripsWorthCutting)
    teams.pieces = cutInto(std::min(room, walk.steps / (4 * teams.lanes)), walk, 4 * teams.lanes);
  return withTeams(kernel, teams);
}

Pass mapPoints(const Kernel &kernel, int multiprocessorCount) {
  AccessAnalysis analysis(kernel);
  Loops loops = inMemoryOrder(parallelLoops(kernel), storesFirst(analysis.streamsOf(kernel.stages)));
  Teams teams = oneLaneEach(analysis, loops, Loops());
  if (loops.size() < 2)
    return withTeams(kernel, teams);
  if (std::optional<Tiles> tiles = findTiles(analysis, loops))
    return {kernel, *tiles};

  // Where there is work for each channel, as in a normalisation, a thread keeps its channels for several
  // rows.
  int64_t trips = std::min<int64_t>(teams.points.steps / (2 * busyThreads * multiprocessorCount), 8);
  if (trips >= 2 && analysis.extent(loops.back()) >= warpThreads &&
      workAlongOnly(analysis, loops.back()) >= 8) {
    int channels = loops.pop_back_val();
    teams = oneLaneEach(analysis, {channels}, loops);
    teams.pieces = cutInto(teams.stages[0].steps, teams.stages[0], roundDownToPower(trips));
    teams.pieces.unit = 1;
  }
  return withTeams(kernel, teams);
}

bool loadsWhatItAccumulates(const plan::Stage &stage, const Kernel &kernel) {
  return llvm::any_of(stage.stores, [&](const plan::Store &store) {
    return store.accumulate && llvm::any_of(kernel.instructions, [&](const plan::Instruction &instruction) {
             return instruction.kind == plan::Instruction::Load &&
                    instruction.access.operand == store.access.operand;
           });
  });
}

Pass mapScatter(const Kernel &kernel, int multiprocessorCount, int64_t tableRows) {
  AccessAnalysis analysis(kernel);
  const plan::Stage &stage = kernel.stages[0];
  Loops picks(stage.loops.begin(), stage.loops.end());
  Loops points = inMemoryOrder(parallelLoops(kernel), analysis.streamsOf(stage));
  int64_t busy = busyThreads * multiprocessorCount;
  if (analysis.pointCount(picks) <= maxWindowTerms || analysis.pointCount(points) >= busy ||
      loadsWhatItAccumulates(stage, kernel))
    return withTeams(kernel, oneLaneEach(analysis, points, picks));

  const plan::Access &target = stage.stores[0].access;
  LoopSet indexed = analysis.setOf({});
  int64_t rows = 1;
  for (const plan::CheckedIndex &checked : target.checked) {
    indexed |= analysis.loopsOf(checked.index);
    rows = std::min(busy, rows * std::min(busy, kernel.rangeOf(checked.extent).highest));
  }
  for (int loop : picks)
    if (target.affine.strides[loop] != 0)
      rows = std::min(busy, rows * std::min(busy, analysis.extent(loop)));
  Loops groups;
  Loops columns;
  for (int loop : points)
    (indexed[loop] ? groups : columns).push_back(loop);
  Owners owners{scalarWalk(analysis, groups), widestWalk(analysis, columns, stage),
                scalarWalk(analysis, picks)};
  if (owners.columns.width > 1 && !isVector(analysis, target, columns.back(), owners.columns.width))
    owners.columns = scalarWalk(analysis, columns);

  // Every bucket scans its whole piece, so pieces are the cheaper way to more warps while their tables are
  // small.
  auto room = [&] { return busy / warpThreads / warpCount(owners, kernel).highest(); };
  int64_t steps = owners.picks.steps;
  if (tableRows > 0 && steps / tableRows >= 64 && steps > 8 * warpThreads)
    owners.pieces = cutInto(std::min(room(), steps / tableRows / 16), owners.picks, warpThreads);
  owners.buckets = roundDownToPower(std::min({room(), rows, steps / owners.pieces.count / 4}));
  return {kernel, owners, std::min(usualBlockThreads, warpCount(owners, kernel).highest() * warpThreads)};
}

} // namespace allot::cuda
