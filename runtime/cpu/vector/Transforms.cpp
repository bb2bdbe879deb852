#include "runtime/cpu/WinogradTransforms.h"

#include <array>
#include <cstring>

namespace allot::cpu {
namespace {

template <size_t Rows, size_t Columns> using Table = std::array<std::array<float, Columns>, Rows>;

/// Where the polynomials are evaluated, besides infinity. These keep every table's entries near 1.
template <size_t Tile> constexpr std::array<double, Tile - 1> points() {
  if constexpr (Tile == 4)
    return {0, 1, -1};
  else if constexpr (Tile == 5)
    return {0.375, -0.375, 1.25, -1.25};
  else
    return {0, 0.625, -0.625, 1.5, -1.5};
}

/// A, and with `isScaled` G: the powers of each point. G also carries the divisors of Lagrange's
/// interpolation.
template <size_t Tile, size_t Terms> constexpr Table<Tile, Terms> evaluation(bool isScaled) {
  Table<Tile, Terms> table{};
  for (size_t row = 0; row + 1 < Tile; ++row) {
    double entry = 1;
    for (double other : points<Tile>())
      if (isScaled && other != points<Tile>()[row])
        entry /= points<Tile>()[row] - other;
    for (size_t term = 0; term < Terms; ++term, entry *= points<Tile>()[row])
      table[row][term] = static_cast<float>(entry);
  }
  table.back().back() = 1;
  return table;
}

/// Bᵀ: each row holds the coefficients of the polynomial whose roots are all the other points.
template <size_t Tile> constexpr Table<Tile, Tile> interpolation() {
  Table<Tile, Tile> table{};
  for (size_t row = 0; row < Tile; ++row) {
    std::array<float, Tile> &polynomial = table[row];
    polynomial[0] = 1;
    for (size_t root = 0; root + 1 < Tile; ++root)
      for (size_t term = Tile; root != row && term-- > 0;)
        polynomial[term] = (term > 0 ? polynomial[term - 1] : 0) -
                           static_cast<float>(points<Tile>()[root]) * polynomial[term];
  }
  return table;
}

template <size_t Rows, size_t Columns>
constexpr Table<Columns, Rows> transposed(const Table<Rows, Columns> &table) {
  Table<Columns, Rows> result{};
  for (size_t row = 0; row < Rows; ++row)
    for (size_t column = 0; column < Columns; ++column)
      result[column][row] = table[row][column];
  return result;
}

/// Unrolled, so that the table's zeros and ones cost nothing.
template <auto Map, class Lanes>
[[gnu::always_inline]] inline void multiply(const Lanes *from, Lanes *to, size_t toStride) {
  constexpr size_t rowCount = Map.size(), columnCount = Map[0].size();
#pragma GCC unroll 6
  for (size_t row = 0; row < rowCount; ++row) {
    // Adding to -0 changes nothing, so the first addition folds away.
    Lanes sum = -Lanes{};
#pragma GCC unroll 6
    for (size_t column = 0; column < columnCount; ++column)
      if (Map[row][column] != 0)
        sum += Map[row][column] * from[column];
    to[row * toStride] = sum;
  }
}

template <auto Map, class Lanes>
[[gnu::always_inline]] inline void transformLanes(const float *const *from, float *const *to,
                                                  int64_t channel) {
  constexpr size_t toSide = Map.size(), fromSide = Map[0].size();
  Lanes line[WinogradScheme::largestTile], halfway[toSide * fromSide];
  for (size_t row = 0; row < fromSide; ++row) {
#pragma GCC unroll 6
    for (size_t column = 0; column < fromSide; ++column)
      std::memcpy(&line[column], from[row * fromSide + column] + channel, sizeof(Lanes));
    multiply<Map>(line, halfway + row, fromSide);
  }
  for (size_t column = 0; column < toSide; ++column) {
    multiply<Map>(halfway + column * fromSide, line, 1);
#pragma GCC unroll 6
    for (size_t row = 0; row < toSide; ++row)
      std::memcpy(to[row * toSide + column] + channel, &line[row], sizeof(Lanes));
  }
}

template <auto Map>
[[gnu::always_inline]] inline void transformChannels(const float *const *from, float *const *to,
                                                     int64_t channelCount) {
  using Vector [[gnu::vector_size(32)]] = float;
  constexpr int64_t width = sizeof(Vector) / sizeof(float);
  int64_t channel = 0;
  for (; channel + width <= channelCount; channel += width)
    transformLanes<Map, Vector>(from, to, channel);
  for (; channel < channelCount; ++channel)
    transformLanes<Map, float>(from, to, channel);
}

template <auto Map>
[[gnu::target("avx2,fma")]] void transformWithAvx2(const float *const *from, float *const *to,
                                                   int64_t channelCount) {
  transformChannels<Map>(from, to, channelCount);
}

template <size_t Tile, size_t Window> constexpr WinogradScheme scheme() {
  constexpr size_t outputs = Tile - Window + 1;
  constexpr auto a = evaluation<Tile, outputs>(/*isScaled=*/false);
  constexpr auto g = evaluation<Tile, Window>(/*isScaled=*/true);
  return {Tile,
          Window,
          outputs,
          transformWithAvx2<interpolation<Tile>()>,
          transformWithAvx2<g>,
          transformWithAvx2<a>,
          transformWithAvx2<transposed(a)>,
          transformWithAvx2<transposed(g)>};
}

} // namespace

const WinogradScheme *findWinogradScheme(int tile, int64_t window) {
  static constexpr std::array schemes{scheme<4, 3>(), scheme<5, 2>(), scheme<6, 3>(), scheme<6, 5>()};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    for (const WinogradScheme &known : schemes)
      if (known.tile == tile && known.window == window)
        return &known;
  return nullptr;
}

} // namespace allot::cpu
