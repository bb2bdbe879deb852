// FlashAttention's method: a block of queries meets the keys a tile at a time, with a running peak and total
// for its softmax. The statistics are each query's peak and inverse total, from which the gradient computes
// the weights again. Their sum of logarithms would lose the total beside a huge `fill`.
#include "ir/plan/Views.h"
#include "runtime/cpu/AttentionTiles.h"
#include "runtime/cpu/Functions.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace allot::cpu {
namespace {

constexpr int64_t side = ScoreTile::side;

/// Masks make tasks unequal, so each thread takes the next. No result depends on which thread that is.
class TaskCounter {
public:
  explicit TaskCounter(int64_t count) : count(count) {}
  std::optional<int64_t> take() {
    int64_t task = next.fetch_add(1, std::memory_order_relaxed);
    return task < count ? std::optional(task) : std::nullopt;
  }

private:
  int64_t count;
  std::atomic<int64_t> next = 0;
};

class Attention final : public CpuLaunch {
public:
  Attention(const plan::Call &bound, const PrepareContext &context)
      : operands(bound, context), call(operands.call), team(context.team), jobCount(operands.threadsOf(team)),
        jobFloats(TileWalk::workspaceFloats(call) + call.valueWidth * side) {
    scratchLayout.reserveFloats(jobCount * jobFloats);
  }

  Status run(uint8_t *scratch) override {
    int64_t blocksPerGroup = operands.headsPerGroup() * operands.blocksPerHead();
    TaskCounter tasks(call.batch * call.groups * blocksPerGroup);
    team.run(jobCount, [&](int job) {
      float *sums = floatsAt(scratch, 0) + job * jobFloats;
      TileWalk walk(operands, sums + call.valueWidth * side);
      while (std::optional<int64_t> task = tasks.take()) {
        int64_t group = *task / blocksPerGroup;
        attend(operands.blockOf(group / call.groups, group % call.groups, *task % blocksPerGroup), walk,
               sums);
      }
    });
    return {};
  }

private:
  void attend(const QueryBlock &block, TileWalk &walk, float *sums) const {
    float statistics[2 * side], *peaks = statistics, *totals = statistics + side;
    std::fill_n(peaks, side, -INFINITY);
    std::fill_n(totals, side, 0);
    std::fill_n(sums, call.valueWidth * side, 0);
    walk.begin(block);
    walk.forEachTile(peaks, [&](const ScoreTile &tile) {
      walk.kernels.exponentiate(tile, peaks, totals, sums, call.valueWidth);
      walk.kernels.multiplyInPlace(
          {{call.valueWidth, tile.lanes, tile.keyCount},
           {walk.values + tile.firstKey * call.valueWidth, call.valueWidth, /*transposed=*/true},
           {tile.scores, side},
           sums,
           side,
           /*accumulates=*/true});
    });
    float ofEmptyRow = call.zeroesEmptyRows || call.keyCount == 0 ? 0 : NAN;
    float *factors = totals;
    std::transform(totals, totals + side, factors,
                   [&](float total) { return total == 0 ? ofEmptyRow : 1 / total; });
    for (float *row = sums; row < sums + call.valueWidth * side; row += side)
      std::transform(row, row + side, factors, row, std::multiplies());
    operands.result.write(block.asColumns(sums), 1 / (1 - call.dropout));
    operands.statistics.write(block.asColumns(statistics));
  }

  AttentionOperands operands;
  const plan::AttentionCall &call;
  const Team &team;
  int jobCount;
  int64_t jobFloats;
};

/// A thread sums the gradients of one group's keys and values over all its queries. With fewer groups than
/// threads, several threads take a part of the queries each, and their sums are added afterwards.
class AttentionGradient final : public CpuLaunch {
public:
  AttentionGradient(const plan::Call &bound, const PrepareContext &context)
      : operands(bound, context), call(operands.call), dResult(call.dResult, context),
        dQuery(call.dQuery, context), dKey(call.dKey, context), dValue(call.dValue, context),
        dBias(call.dBias, context), team(context.team), keyStride(inWholeLines(call.keyWidth)),
        valueStride(inWholeLines(call.valueWidth)), jobCount(operands.threadsOf(team)),
        batchTasks(dBias && dBias.extents[0] == 1 ? 1 : call.batch),
        groupTasks(dBias && dBias.extents[1] == 1 ? 1 : call.groups),
        partCount(dBias ? 1 : std::max<int64_t>(jobCount / std::max<int64_t>(batchTasks * groupTasks, 1), 1)),
        biasCount(dBias ? plan::elementCount(dBias.view.extents) : 0) {
    jobFloats = TileWalk::workspaceFloats(call) + sumFloats() + (2 * (keyStride + valueStride) + side) * side;
    scratchLayout.reserveFloats(jobCount * jobFloats);
    biasOffset = scratchLayout.reserveFloats(biasCount);
  }

  Status run(uint8_t *scratch) override {
    biasSums = floatsAt(scratch, biasOffset);
    std::fill_n(biasSums, biasCount, 0);
    if (partCount == 1)
      runWholeGroups(floatsAt(scratch, 0));
    else
      runInParts(floatsAt(scratch, 0));
    auto [batches, heads, rows, columns] = dBias.extents;
    for (int64_t matrix = 0; matrix < batches * heads; ++matrix)
      dBias.write(
          {matrix / heads, matrix % heads, {0, rows}, biasSums + matrix * rows * columns, columns, 1});
    return {};
  }

private:
  /// A job's memory. The sums come first.
  struct Workspace {
    float *dKeys, *dValues;
    /// Of a block, as rows: the scaled queries and the result's gradient.
    float *queryRows, *dResultRows;
    /// As columns.
    float *dQueries, *dResults, *dScores;
    float *ofWalk;
  };

  int64_t sumFloats() const { return call.keyCount * (keyStride + valueStride); }

  Workspace workspaceOf(float *scratch, int64_t job) const {
    auto take = [next = scratch + job * jobFloats](int64_t count) mutable {
      return std::exchange(next, next + count);
    };
    return {take(call.keyCount * keyStride),
            take(call.keyCount * valueStride),
            take(side * keyStride),
            take(side * valueStride),
            take(keyStride * side),
            take(valueStride * side),
            take(side * side),
            take(0)};
  }

  /// All that adds to one element of the bias's gradient is in one task.
  void runWholeGroups(float *scratch) {
    TaskCounter tasks(batchTasks * groupTasks);
    team.run(jobCount, [&](int job) {
      Workspace workspace = workspaceOf(scratch, job);
      while (std::optional<int64_t> task = tasks.take())
        for (int64_t batch = *task / groupTasks; batch < call.batch; batch += batchTasks)
          for (int64_t group = *task % groupTasks; group < call.groups; group += groupTasks) {
            sumPart(batch, group, 0, workspace);
            writeSums(batch, group, workspace);
          }
    });
  }

  void runInParts(float *scratch) {
    int64_t groupCount = call.batch * call.groups;
    team.run(static_cast<int>(groupCount * partCount), [&](int job) {
      int64_t group = job / partCount;
      sumPart(group / call.groups, group % call.groups, job % partCount, workspaceOf(scratch, job));
    });
    team.run(static_cast<int>(groupCount), [&](int group) {
      Workspace first = workspaceOf(scratch, group * partCount);
      for (int64_t part = 1; part < partCount; ++part)
        std::transform(first.dKeys, first.dKeys + sumFloats(), first.dKeys + part * jobFloats, first.dKeys,
                       std::plus());
      writeSums(group / call.groups, group % call.groups, first);
    });
  }

  void writeSums(int64_t batch, int64_t group, const Workspace &workspace) const {
    dKey.write({batch, group, {0, call.keyCount}, workspace.dKeys, keyStride, 1});
    dValue.write({batch, group, {0, call.keyCount}, workspace.dValues, valueStride, 1});
  }

  void sumPart(int64_t batch, int64_t group, int64_t part, const Workspace &workspace) const {
    // The padding of the rows and columns stays 0, or at least finite.
    std::fill(workspace.dKeys, workspace.dScores, 0);
    TileWalk walk(operands, workspace.ofWalk);
    for (int64_t index = part; index < operands.headsPerGroup() * operands.blocksPerHead();
         index += partCount)
      addBlock(operands.blockOf(batch, group, index), walk, workspace);
  }

  void addBlock(const QueryBlock &block, TileWalk &walk, const Workspace &w) const {
    float statistics[2 * side] = {}, means[side] = {};
    operands.statistics.read(block.asColumns(statistics));
    // The weighted mean of a query's dWeights is its result times that result's gradient.
    operands.result.read(block.asRows(w.dResults, valueStride));
    dResult.read(block.asRows(w.dResultRows, valueStride));
    for (int64_t row = 0; row < block.rows.size; ++row)
      means[row] = dot(w.dResults + row * valueStride, w.dResultRows + row * valueStride, call.valueWidth);
    dResult.read(block.asColumns(w.dResults));
    operands.query.read(block.asRows(w.queryRows, keyStride), call.scale);
    std::fill_n(w.dQueries, call.keyWidth * side, 0);

    walk.begin(block);
    walk.forEachTile(statistics, [&](const ScoreTile &tile) {
      const VectorKernels &kernels = walk.kernels;
      int64_t first = tile.firstKey, keyCount = tile.keyCount;
      kernels.multiplyInPlace({{keyCount, tile.lanes, call.valueWidth},
                               {walk.values + first * call.valueWidth, call.valueWidth},
                               {w.dResults, side},
                               w.dScores,
                               side});
      kernels.differentiateSoftmax(tile, w.dScores, statistics, statistics + side, means,
                                   1 / (1 - call.dropout));
      ScoreTile dScores = tile;
      dScores.scores = w.dScores;
      if (!call.addsFill)
        walk.zeroHidden(dScores);
      if (dBias)
        addToBias(block, dScores);
      kernels.multiplyInPlace({{keyCount, valueStride, block.rows.size},
                               {tile.scores, side},
                               {w.dResultRows, valueStride},
                               w.dValues + first * valueStride,
                               valueStride,
                               /*accumulates=*/true});
      kernels.multiplyInPlace({{keyCount, keyStride, block.rows.size},
                               {w.dScores, side},
                               {w.queryRows, keyStride},
                               w.dKeys + first * keyStride,
                               keyStride,
                               /*accumulates=*/true});
      kernels.multiplyInPlace({{call.keyWidth, tile.lanes, keyCount},
                               {walk.keys + first * call.keyWidth, call.keyWidth, /*transposed=*/true},
                               {w.dScores, side},
                               w.dQueries,
                               side,
                               /*accumulates=*/true});
    });
    dQuery.write(block.asColumns(w.dQueries), call.scale);
  }

  static float dot(const float *a, const float *b, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; ++i)
      sum += a[i] * b[i];
    return sum;
  }

  void addToBias(const QueryBlock &block, const ScoreTile &dScores) const {
    auto [batches, heads, rows, columns] = dBias.extents;
    float *matrix = biasSums + (block.batch % batches * heads + block.head % heads) * rows * columns;
    int64_t keyStep = columns == 1 ? 0 : 1;
    for (int64_t row = 0; row < block.rows.size; ++row) {
      float *sums = matrix + (block.rows.begin + row) % rows * columns + dScores.firstKey * keyStep;
      for (int64_t key = 0; key < dScores.keyCount; ++key)
        sums[key * keyStep] += dScores.scores[key * side + row];
    }
  }

  AttentionOperands operands;
  const plan::AttentionCall &call;
  AttentionTensor dResult, dQuery, dKey, dValue, dBias;
  const Team &team;
  int64_t keyStride, valueStride;
  int jobCount;
  int64_t batchTasks, groupTasks, partCount, biasCount;
  int64_t jobFloats = 0, biasOffset = 0;
  /// Dense, in the scratch memory of the current run.
  float *biasSums = nullptr;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareAttention(const plan::Call &call, const PrepareContext &context) {
  return std::make_unique<Attention>(call, context);
}

std::unique_ptr<CpuLaunch> prepareAttentionGradient(const plan::Call &call, const PrepareContext &context) {
  return std::make_unique<AttentionGradient>(call, context);
}

} // namespace allot::cpu
