// The small linear maps of Winograd's minimal filtering. With them, a tile of outputs is
// Aᵀ[(G filter Gᵀ) ⊙ (Bᵀ input B)]A, which takes one multiplication for each element of the input's tile.
#include "runtime/cpu/vector/Vectors.h"

namespace allot::cpu::ALLOT_ISA {
namespace {

template <int Rows, int Columns> struct Table {
  static constexpr int rowCount = Rows, columnCount = Columns;
  float entries[Rows][Columns];
};

/// Where the polynomials are evaluated, besides infinity. These keep every table's entries near 1.
consteval double abscissa(int tile, int index) {
  constexpr double byTile[][5] = {{0, 1, -1}, {0.375, -0.375, 1.25, -1.25}, {0, 0.625, -0.625, 1.5, -1.5}};
  return byTile[tile - 4][index];
}

/// A, and with `isScaled` G: the powers of each abscissa. G also carries the divisors of Lagrange's
/// interpolation.
template <int Tile, int Terms> consteval Table<Tile, Terms> evaluation(bool isScaled) {
  Table<Tile, Terms> table{};
  for (int row = 0; row + 1 < Tile; ++row) {
    double entry = 1;
    for (int other = 0; other + 1 < Tile; ++other)
      if (isScaled && other != row)
        entry /= abscissa(Tile, row) - abscissa(Tile, other);
    for (int term = 0; term < Terms; ++term, entry *= abscissa(Tile, row))
      table.entries[row][term] = static_cast<float>(entry);
  }
  table.entries[Tile - 1][Terms - 1] = 1;
  return table;
}

/// Bᵀ: each row holds the coefficients of the polynomial whose roots are all the other abscissas.
template <int Tile> consteval Table<Tile, Tile> interpolation() {
  Table<Tile, Tile> table{};
  for (int row = 0; row < Tile; ++row) {
    float *polynomial = table.entries[row];
    polynomial[0] = 1;
    for (int root = 0; root + 1 < Tile; ++root)
      for (int term = Tile; root != row && term-- > 0;)
        polynomial[term] = (term > 0 ? polynomial[term - 1] : 0) -
                           static_cast<float>(abscissa(Tile, root)) * polynomial[term];
  }
  return table;
}

template <int Rows, int Columns>
consteval Table<Columns, Rows> transposed(const Table<Rows, Columns> &table) {
  Table<Columns, Rows> result{};
  for (int row = 0; row < Rows; ++row)
    for (int column = 0; column < Columns; ++column)
      result.entries[column][row] = table.entries[row][column];
  return result;
}

/// Unrolled, so that the table's zeros and ones cost nothing.
template <auto Map> [[gnu::always_inline]] inline Floats applyRow(int row, const Floats *line) {
  // Adding to -0 changes nothing, so the first addition folds away.
  Floats sum = -Floats{};
#pragma GCC unroll 6
  for (int column = 0; column < Map.columnCount; ++column)
    if (Map.entries[row][column] != 0)
      sum += Map.entries[row][column] * line[column];
  return sum;
}

/// Applies the map along both axes of a square grid of vectors, whose points are numbered row by row.
template <auto Map, class Read, class Write>
[[gnu::always_inline]] inline void applyToGrid(Read read, Write write) {
  constexpr int toSide = Map.rowCount, fromSide = Map.columnCount;
  Floats halfway[toSide][fromSide];
#pragma GCC unroll 6
  for (int row = 0; row < fromSide; ++row) {
    Floats line[fromSide];
#pragma GCC unroll 6
    for (int column = 0; column < fromSide; ++column)
      line[column] = read(row * fromSide + column);
#pragma GCC unroll 6
    for (int column = 0; column < toSide; ++column)
      halfway[column][row] = applyRow<Map>(column, line);
  }
#pragma GCC unroll 6
  for (int column = 0; column < toSide; ++column)
#pragma GCC unroll 6
    for (int row = 0; row < toSide; ++row)
      write(row * toSide + column, applyRow<Map>(row, halfway[column]));
}

template <auto Map> void intoPoints(const PixelGrid &grid, const PointRows &rows, int64_t channelCount) {
  const int64_t pointStride = rows.pointStride, ahead = grid.nextTile;
  float *panel = rows.data;
  for (int64_t first = 0; first < channelCount; first += rows.panelColumns, panel += rows.panelStride)
    for (int64_t channel = first; channel < least(first + rows.panelColumns, channelCount);
         channel += width) {
      Lanes lanes(channelCount - channel);
      float *to = panel + (channel - first);
      applyToGrid<Map>(
          [&](int point) {
            __builtin_prefetch(grid.pixels[point] + channel + ahead, 0, 2);
            return lanes.load(grid.pixels[point] + channel);
          },
          [&](int point, Floats value) { store(to + point * pointStride, value); });
    }
}

template <auto Map>
void fromPoints(const float *points, int64_t pointStride, const PixelGrid &grid, int64_t channelCount,
                Epilogue epilogue) {
  const int64_t ahead = grid.nextTile;
  for (int64_t channel = 0; channel < channelCount; channel += width) {
    Lanes lanes(channelCount - channel);
    Floats bias = epilogue.bias ? lanes.load(epilogue.bias + channel) : -Floats{};
    applyToGrid<Map>([&](int point) { return lanes.load(points + point * pointStride + channel); },
                     [&](int point, Floats value) {
                       __builtin_prefetch(grid.pixels[point] + channel + ahead, 1, 2);
                       value += bias;
                       lanes.store(grid.pixels[point] + channel, epilogue.relu ? atLeastZero(value) : value);
                     });
  }
}

template <int Tile, int Window> consteval WinogradScheme scheme() {
  constexpr int outputs = Tile - Window + 1;
  constexpr auto a = evaluation<Tile, outputs>(/*isScaled=*/false);
  constexpr auto g = evaluation<Tile, Window>(/*isScaled=*/true);
  return {Tile,
          Window,
          outputs,
          intoPoints<interpolation<Tile>()>,
          intoPoints<g>,
          intoPoints<a>,
          fromPoints<transposed(a)>,
          fromPoints<transposed(g)>};
}

} // namespace

const WinogradScheme *findWinogradScheme(int64_t tile, int64_t window) {
  static constexpr WinogradScheme schemes[] = {scheme<4, 3>(), scheme<5, 2>(), scheme<6, 3>(),
                                               scheme<6, 5>()};
  for (const WinogradScheme &known : schemes)
    if (known.tile == tile && known.window == window)
      return &known;
  return nullptr;
}

} // namespace allot::cpu::ALLOT_ISA
