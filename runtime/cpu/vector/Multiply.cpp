// Goto's method. A block of the right side is packed into panels, which stay in the second-level cache while
// the left side passes by, and a tile of the result stays in registers over the block's whole depth.
#include "runtime/cpu/vector/Vectors.h"

#include <utility>

namespace allot::cpu::ALLOT_ISA {
namespace {

constexpr int rowsOfTile(int vectors) { return vectors == mostVectors ? 6 : 8; }

/// Processors with the widest vectors have the larger caches.
constexpr int64_t blockDepth = 256, packedFloats = (width == 16 ? 96 : 48) * int64_t{1024};
/// Whole tiles of either height. Packed rows are an odd number of lines, and so use all of a cache's sets.
constexpr int64_t stripRows = 24, packedRows = 144, fewRows = 32;

/// A product on one panel. Its right side has whole vectors, even where the result's last is cut short.
struct Panel {
  int64_t rows, columns, depth;
  const float *lhs;
  int64_t lhsRowStride, lhsTermStride;
  const float *rhs;
  int64_t rhsStride;
  float *result;
  int64_t resultStride;
  bool accumulates;
  Epilogue epilogue;
  /// Whether the left side comes from memory, and this is the first panel to read it.
  bool prefetches;
};

/// The left side is read in runs too short for the processor to foresee. This asks for what follows
/// `termCount` terms of a tile: in the next strip or, if the left side is transposed, in the next block.
template <int Rows>
[[gnu::always_inline]] inline void prefetchNext(const Panel &p, const float *lhs, int64_t termCount) {
  if (p.lhsTermStride == 1) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
      __builtin_prefetch(lhs + (stripRows + r) * p.lhsRowStride, 0, 2);
  } else {
    for (int64_t term = 0; term < termCount; ++term)
      __builtin_prefetch(lhs + (p.depth + term) * p.lhsTermStride, 0, 2);
  }
}

template <int Rows, int Vectors, class LastLanes>
[[gnu::always_inline]] inline void finishTile(const Panel &p, float *result, Floats (&sums)[Rows][Vectors],
                                              LastLanes last) {
  const int64_t stride = p.resultStride;
  const bool accumulates = p.accumulates, relu = p.epilogue.relu;
  const float *bias = p.epilogue.bias;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      auto read = [&](const float *from) { return v + 1 < Vectors ? load(from) : last.load(from); };
      float *to = result + r * stride + v * width;
      Floats sum = accumulates ? sums[r][v] + read(to) : sums[r][v];
      sum = bias ? sum + read(bias + v * width) : sum;
      sum = relu ? atLeastZero(sum) : sum;
      if (v + 1 < Vectors)
        store(to, sum);
      else
        last.store(to, sum);
    }
}

template <int Rows, int Vectors> [[gnu::noinline]] void multiplyTile(const Panel &p, int64_t row) {
  Floats sums[Rows][Vectors] = {};
  float *result = p.result + row * p.resultStride;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 4
    for (int64_t column = 0; column < Vectors * width; column += lineFloats)
      __builtin_prefetch(result + r * p.resultStride + column, 1);
  const float *lhs = p.lhs + row * p.lhsRowStride, *rhs = p.rhs;
  const int64_t rowStride = p.lhsRowStride, termStride = p.lhsTermStride, rhsStride = p.rhsStride;
  for (int64_t first = 0; first < p.depth; first += lineFloats) {
    int64_t count = least(lineFloats, p.depth - first);
    if (p.prefetches)
      prefetchNext<Rows>(p, lhs, count);
#pragma GCC unroll 2
    for (int64_t term = 0; term < count; ++term, lhs += termStride, rhs += rhsStride) {
      Floats right[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        right[v] = load(rhs + v * width);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          sums[r][v] += lhs[r * rowStride] * right[v];
    }
  }
  if (p.columns == Vectors * width)
    finishTile(p, result, sums, AllLanes());
  else
    finishTile(p, result, sums, Lanes(p.columns % width));
}

/// The rows that are left over take tiles of 4, 2 and 1.
template <int Vectors, int Rows = rowsOfTile(Vectors)> void multiplyRows(const Panel &p, int64_t row) {
  for (; row + Rows <= p.rows; row += Rows)
    multiplyTile<Rows, Vectors>(p, row);
  if constexpr (Rows > 1)
    multiplyRows<Vectors, (Rows > 4 ? 4 : Rows / 2)>(p, row);
}

template <int Vectors = mostVectors> void multiplyPanel(const Panel &p) {
  if (p.columns > (Vectors - 1) * width)
    multiplyRows<Vectors>(p, 0);
  else if constexpr (Vectors > 1)
    multiplyPanel<Vectors - 1>(p);
}

/// `panelStride` leads from the first of the right side's panels to the next.
void multiplyPanels(const Product &p, int64_t panelStride, bool prefetches) {
  int64_t rowStride = p.lhs.transposed ? 1 : p.lhs.leadingStride;
  for (int64_t row = 0; row < p.shape.rows; row += stripRows)
    for (int64_t column = 0; column < p.shape.columns; column += panelColumns)
      multiplyPanel({least(stripRows, p.shape.rows - row), least(panelColumns, p.shape.columns - column),
                     p.shape.depth, p.lhs.data + row * rowStride, rowStride,
                     p.lhs.transposed ? p.lhs.leadingStride : 1,
                     p.rhs.data + column / panelColumns * panelStride, p.rhs.leadingStride,
                     p.result + row * p.resultStride + column, p.resultStride, p.accumulates,
                     p.epilogue.from(column), prefetches && column == 0});
}

/// Fills the last vector up with zeros.
[[gnu::always_inline]] inline void copyRow(const Matrix &from, int64_t count, float *to) {
  constexpr int64_t rowsAhead = 8;
  for (int64_t column = 0; column < count; column += width) {
    __builtin_prefetch(from.data + rowsAhead * from.leadingStride + column, 0, 2);
    store(to + column, column + width <= count ? load(from.data + column)
                                               : Lanes(count - column).load(from.data + column));
  }
}

template <int64_t First, size_t... Lane> Floats interleave(Floats a, Floats b, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * width)...);
}

/// Interleaving the two halves of the rows, once for each bit of `width`, transposes them.
[[gnu::always_inline]] inline void transpose(Floats (&rows)[width]) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < width; round *= 2) {
    Floats next[width];
#pragma GCC unroll 8
    for (int64_t i = 0; i < width / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + width / 2], std::make_index_sequence<width>());
      next[2 * i + 1] =
          interleave<width / 2>(rows[i], rows[i + width / 2], std::make_index_sequence<width>());
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < width; ++i)
      rows[i] = next[i];
  }
}

template <class Terms>
[[gnu::always_inline]] inline void packSquare(const float *from, int64_t stride, int64_t columns,
                                              int64_t depth, Terms terms, float *to) {
  Floats square[width];
#pragma GCC unroll 16
  for (int64_t i = 0; i < width; ++i)
    square[i] = i < columns ? terms.load(from + i * stride) : Floats{};
  transpose(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < width; ++i)
    if (i < depth)
      store(to + i * panelColumns, square[i]);
}

/// Whether a walk down its columns is as quick in place: rows that lie far apart miss the cache, and rows a
/// large power of two apart all fall in a few of its sets.
bool isCompact(const Matrix &matrix) {
  return matrix.leadingStride <= 16 * lineFloats && matrix.leadingStride % (8 * lineFloats) != 0;
}

/// The nearly equal parts of `extent` that are at most `most`, which `multiple` divides.
int64_t evenPart(int64_t extent, int64_t most, int64_t multiple) {
  int64_t step = (extent + most - 1) / most * multiple;
  return (extent + step - 1) / step * multiple;
}

/// Where few rows or columns use each element, reading the large side in long runs is all that counts.
int64_t deepestBlock(const Product &p) {
  constexpr int64_t wholePanel = packedFloats / panelColumns;
  if (p.shape.rows <= fewRows && !p.rhs.transposed && !isCompact(p.rhs))
    return least((p.shape.rows + 7) / 8 * 16, 48);
  return !p.lhs.transposed && (p.shape.rows <= fewRows || p.shape.columns <= panelColumns) ? wholePanel
                                                                                           : blockDepth;
}

/// Calls `visit` with the product on each block of the right side, and that block's first term and column.
template <class Visit> void forEachBlock(const Product &p, int64_t mostDepth, Visit visit) {
  auto [rows, columns, depth] = p.shape;
  int64_t depthStep = evenPart(depth, mostDepth, 8);
  int64_t columnStep =
      evenPart(columns, packedFloats / depthStep / panelColumns * panelColumns, panelColumns);
  for (int64_t column = 0; column < columns; column += columnStep)
    for (int64_t term = 0; term < depth; term += depthStep) {
      Product block{{rows, least(columnStep, columns - column), least(depthStep, depth - term)},
                    p.lhs.from(0, term),
                    p.rhs.from(term, column),
                    p.result + column,
                    p.resultStride,
                    p.accumulates || term > 0,
                    term + depthStep < depth ? Epilogue{nullptr, false} : p.epilogue.from(column)};
      visit(block, term, column);
    }
}

/// The right side is in panels already.
void multiplyBlock(const Product &block, int64_t panelStride) {
  if (!block.lhs.transposed || isCompact(block.lhs))
    return multiplyPanels(block, panelStride, /*prefetches=*/true);
  alignas(64) float packed[blockDepth * packedRows];
  Product part = block;
  part.lhs = {packed, packedRows, /*transposed=*/true};
  for (int64_t row = 0; row < block.shape.rows; row += packedRows) {
    part.shape.rows = least(packedRows, block.shape.rows - row);
    part.result = block.result + row * block.resultStride;
    for (int64_t term = 0; term < block.shape.depth; ++term)
      copyRow(block.lhs.from(row, term), part.shape.rows, packed + term * packedRows);
    multiplyPanels(part, panelStride, /*prefetches=*/false);
  }
}

/// Rows of `matrix` times a vector, where both run along the depth. A tile would use one lane of each
/// register.
template <int Rows>
void multiplyByVector(const Product &p, Matrix matrix, const float *vector, int64_t row, bool givesRow) {
  for (; row + Rows <= p.shape.rows * p.shape.columns; row += Rows) {
    Floats sums[Rows] = {};
    auto add = [&](int64_t term, auto lanes) {
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r)
        sums[r] +=
            lanes.load(vector + term) * lanes.load(matrix.data + (row + r) * matrix.leadingStride + term);
    };
    int64_t rest = p.shape.depth % width;
    for (int64_t term = 0; term < p.shape.depth - rest; term += width)
      add(term, AllLanes());
    add(p.shape.depth - rest, Lanes(rest));
    for (int r = 0; r < Rows; ++r) {
      float &result = p.result[(row + r) * (givesRow ? 1 : p.resultStride)];
      float sum =
          (p.accumulates ? result : 0) + (p.epilogue.bias ? p.epilogue.bias[givesRow ? row + r : 0] : 0);
      for (int lane = 0; lane < width; ++lane)
        sum += sums[r][lane];
      result = p.epilogue.relu && sum < 0 ? 0 : sum;
    }
  }
  if constexpr (Rows > 1)
    multiplyByVector<1>(p, matrix, vector, row, givesRow);
}

} // namespace

void pack(Matrix rhs, int64_t depth, int64_t columns, float *panels) {
  auto placeOf = [&](int64_t term, int64_t column) {
    return panels + (column / panelColumns * depth + term) * panelColumns + column % panelColumns;
  };
  if (!rhs.transposed) {
    for (int64_t term = 0; term < depth; ++term)
      for (int64_t column = 0; column < columns; column += panelColumns)
        copyRow(rhs.from(term, column), least(panelColumns, columns - column), placeOf(term, column));
    return;
  }
  for (int64_t column = 0; column < columns; column += width)
    for (int64_t term = 0; term < depth; term += width) {
      const float *from = rhs.from(term, column).data;
      if (column + width <= columns && term + width <= depth)
        packSquare(from, rhs.leadingStride, width, width, AllLanes(), placeOf(term, column));
      else
        packSquare(from, rhs.leadingStride, columns - column, depth - term, Lanes(depth - term),
                   placeOf(term, column));
    }
}

void multiplyInPlace(const Product &product) { multiplyPanels(product, panelColumns, /*prefetches=*/false); }

void multiply(const Product &p) {
  auto [rows, columns, depth] = p.shape;
  if (!p.lhs.transposed && (p.rhs.transposed || p.rhs.leadingStride == 1) && depth >= 4 * width) {
    if (columns == 1)
      return multiplyByVector<4>(p, p.lhs, p.rhs.data, 0, /*givesRow=*/false);
    if (rows == 1)
      return multiplyByVector<4>(p, p.rhs, p.lhs.data, 0, /*givesRow=*/true);
  }
  alignas(64) float panels[packedFloats];
  bool packs = p.rhs.transposed || columns % width != 0 || (rows > fewRows && !isCompact(p.rhs));
  forEachBlock(p, deepestBlock(p), [&](Product &block, int64_t, int64_t) {
    if (packs) {
      pack(block.rhs, block.shape.depth, block.shape.columns, panels);
      block.rhs = {panels, panelColumns, false};
    }
    multiplyBlock(block, panelColumns * (packs ? block.shape.depth : 1));
  });
}

void multiplyPacked(const Product &p) {
  forEachBlock(p, blockDepth, [&](Product &block, int64_t term, int64_t column) {
    block.rhs = {p.rhs.data + column * p.shape.depth + term * panelColumns, panelColumns, false};
    multiplyBlock(block, panelColumns * p.shape.depth);
  });
}

} // namespace allot::cpu::ALLOT_ISA
