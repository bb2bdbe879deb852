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
constexpr int64_t maxRowLanes = minResidentThreads;
/// What a thread may spend on accumulators and on one load of each stream. Arithmetic needs the rest.
constexpr int64_t maxHeldRegisters = 80;
/// A row up to this length can stay in registers from one stage to the next.
constexpr int64_t maxKeptRow = 4096;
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

/// The registers that `stage` holds throughout, if it takes `walk.width` iterations at a time.
int64_t heldRegisters(const Walk &walk, const AccessAnalysis &analysis, const plan::Stage &stage) {
  const Kernel &kernel = analysis.kernel;
  int loop = walk.loops.back();
  int64_t registers = 0;
  // Beside its value, an accumulator has a position or the total of earlier blocks.
  for (int id : stage.reductions)
    registers += (sizeInBytes(kernel.instructions[id].type) > 4 ? 3 : 2) *
                 (loop < kernel.parallelCount ? walk.width : 1);
  for (const Stream &stream : analysis.streamsOf(stage))
    if (!stream.isStore() && stream.loops[loop])
      registers += registersOf(kernel.instructions[stream.load].type, walk.width);
  return registers;
}

/// Whether `walk` suits `stages`: most of what they move along its last loop moves as vectors, and their
/// values fit in registers.
bool suits(const Walk &walk, const AccessAnalysis &analysis, llvm::ArrayRef<plan::Stage> stages) {
  int64_t terms = 0;
  for (const plan::Stage &stage : stages) {
    terms = std::max(terms, analysis.pointCount(stage.loops));
    llvm::BitVector needed = plan::neededBy(stage, analysis.kernel);
    // The assembler interleaves the arithmetic of the elements, so each has values of its own in flight.
    int64_t valueCount = llvm::count_if(needed.set_bits(), [&](unsigned id) {
      return analysis.loopsOf(static_cast<int>(id))[walk.loops.back()] &&
             analysis.kernel.instructions[id].op != ScalarOp::Cast;
    });
    if (valueCount * walk.width > 400 || heldRegisters(walk, analysis, stage) > maxHeldRegisters)
      return false;
  }
  if (terms * analysis.pointCount(parallelLoops(analysis.kernel)) < minVectorisedIterations)
    return false;
  double vectorBytes = 0, scalarBytes = 0, halfBytes = 0;
  for (const Stream &stream : analysis.streamsOf(stages))
    if (stream.loops[walk.loops.back()]) {
      (isVector(analysis, *stream.access, walk) ? vectorBytes : scalarBytes) += stream.bytes;
      halfBytes += stream.bytes == 2 * stream.elements ? stream.bytes : 0;
    }
  // Only elements of two bytes need a width of 8 to fill an access of 16.
  return vectorBytes >= 3 * scalarBytes && (walk.width < 8 || 4 * halfBytes > vectorBytes);
}

Walk widestWalk(const AccessAnalysis &analysis, const Loops &loops, llvm::ArrayRef<plan::Stage> stages) {
  Walk scalar = scalarWalk(analysis, loops);
  for (int width : {8, 4, 2})
    if (Walk walk{loops, width, scalar.steps / width};
        !loops.empty() && isMultiple(analysis.kernel.loops[loops.back()], width) &&
        suits(walk, analysis, stages))
      return walk;
  return scalar;
}

/// A walk along long rows that is wider than `width`, because it peels their ends off. That serves rows of
/// any length and pitch, such as those of a vocabulary of 50,257.
std::optional<Walk> peeledWalk(const AccessAnalysis &analysis, int loop, const plan::Stage &stage,
                               int width) {
  std::vector<Stream> streams = analysis.streamsOf(stage);
  auto heaviest = llvm::find_if(streams, [&](const Stream &stream) { return stream.steps[loop] == 1; });
  if (heaviest == streams.end() || analysis.kernel.rangeOf(analysis.kernel.loops[loop]).lowest <= maxKeptRow)
    return std::nullopt;
  plan::Affine start = affinePartOf(*heaviest->access, analysis.kernel);
  start.strides[loop] = 0;
  for (int wider : {8, 4})
    if (Walk walk{{loop}, wider, analysis.extent(loop) / wider, start};
        wider > width && suits(walk, analysis, stage))
      return walk;
  return std::nullopt;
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
  if (isShort && (!hasRows || analysis.extent(inner.back()) < 8)) {
    Teams teams = oneLaneEach(analysis, inMemoryOrder(points, storesFirst(streams)), stageLoops);
    // Vectors would leave still more of the GPU idle.
    if (terms > 1 && analysis.pointCount(points) < busy / 4)
      teams.points = scalarWalk(analysis, teams.points.loops);
    return withTeams(kernel, teams);
  }

  Teams teams = oneLaneEach(analysis, points, stageLoops);
  if (hasRows) {
    teams.points = scalarWalk(analysis, points);
    for (auto [walk, stage] : llvm::zip_equal(teams.stages, kernel.stages))
      walk = widestWalk(analysis, walk.loops, stage);
    teams.lanes = lanesForRows(teams.points.steps, teams.stages[longest].steps, busy);
  } else {
    if (analysis.pointCount(points) * terms < busy)
      teams.points = scalarWalk(analysis, points);
    shareColumns(teams, terms, busy);
  }

  const Walk &walk = teams.stages[longest];
  int64_t room = busy / teams.lanes / roundUp(teams.points.steps, teams.stride);
  if (mayCut && room >= 3 && walk.steps > teams.lanes * tripsWorthCutting)
    teams.pieces = cutInto(std::min(room, walk.steps / (4 * teams.lanes)), walk, 4 * teams.lanes);
  if (hasRows && teams.pieces.count == 1 && teams.lanes >= warpThreads)
    for (auto [row, stage] : llvm::zip_equal(teams.stages, kernel.stages))
      if (row.loops.size() == 1)
        row = peeledWalk(analysis, row.loops[0], stage, row.width).value_or(row);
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

  // A block takes each long row that is not aligned, if there are enough of them.
  if (Walk rows = scalarWalk(analysis, Loops(llvm::ArrayRef(loops).drop_back()));
      rows.steps * usualBlockThreads >= busyThreads * multiprocessorCount)
    if (std::optional<Walk> row = peeledWalk(analysis, loops.back(), kernel.stages[0], teams.points.width))
      return withTeams(kernel, {.points = rows, .stages = {*row}, .lanes = usualBlockThreads});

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
  if (owners.columns.width > 1 && !isVector(analysis, target, owners.columns))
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
