#include "ir/graph/Extent.h"

#include "ir/plan/Length.h"

#include <llvm/Support/MathExtras.h>

#include <map>
#include <mutex>
#include <numeric>

namespace allot {
namespace {

/// A polynomial past one of these becomes the largest number, which no tensor can have.
constexpr int mostDegree = 8;
constexpr size_t mostTerms = 64, longestKey = 1 << 13;

/// Computes each value once, for any thread. It is never freed, since extents point into it.
template <class Key, class Value> class Memo {
public:
  template <class Compute> const Value &get(const Key &key, Compute compute) {
    std::unique_lock lock(mutex);
    if (auto found = values.find(key); found != values.end())
      return found->second;
    lock.unlock();
    Value value = compute();
    lock.lock();
    return values.try_emplace(key, std::move(value)).first->second;
  }

private:
  std::mutex mutex;
  std::map<Key, Value> values;
};

using LengthsPair = std::pair<const LengthPolynomial *, const LengthPolynomial *>;

int64_t saturatingProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product))
    return (a < 0) == (b < 0) ? INT64_MAX : -INT64_MAX;
  return product;
}

Extent multiplyLengths(const LengthPolynomial *a, const LengthPolynomial *b) {
  if (!a || !b)
    return {1, 0, a ? a : b};
  static auto &products = *new Memo<LengthsPair, Extent>();
  return products.get({a, b}, [&] { return Extent::of(a->value * b->value); });
}

std::optional<Extent> divideLengths(const LengthPolynomial *a, const LengthPolynomial *b) {
  if (!b || a == b)
    return Extent(1, 0, b ? nullptr : a);
  if (!a)
    return std::nullopt;
  static auto &quotients = *new Memo<LengthsPair, std::optional<Extent>>();
  return quotients.get({a, b}, [&] {
    std::optional<plan::Size> quotient = plan::divideExactly(a->value, b->value);
    return quotient ? std::optional(Extent::of(*quotient)) : std::nullopt;
  });
}

Extent withoutBatch(Extent extent) { return {extent.scale, 0, extent.lengths}; }

} // namespace

Extent Extent::of(const plan::Size &polynomial) {
  if (polynomial.isConstant())
    return polynomial.value();
  int degree = 0;
  for (const plan::Size::Term &term : polynomial.terms())
    degree = std::max(degree, static_cast<int>(term.symbols.size()));
  int64_t atBounds = polynomial.evaluate({});
  bool isNegative = (atBounds != 0 ? atBounds : polynomial.terms().back().coefficient) < 0;
  int64_t scale = plan::contentOf(polynomial) * (isNegative ? -1 : 1);
  std::optional<plan::Size> value = degree > mostDegree || polynomial.terms().size() > mostTerms
                                        ? std::nullopt
                                        : plan::divideExactly(polynomial, scale);
  std::string key = value ? value->key() : "";
  if (!value || key.size() > longestKey)
    return INT64_MAX;
  static auto &polynomials = *new Memo<std::string, LengthPolynomial>();
  return {scale, 0, &polynomials.get(key, [&] {
            int64_t most = value->evaluate({});
            return LengthPolynomial{*value, most, degree,
                                    most > 0 && plan::isNeverNegative(*value) &&
                                        plan::isNeverNegative(most - *value)};
          })};
}

Extent operator*(Extent a, Extent b) {
  Extent lengths = multiplyLengths(a.lengths, b.lengths);
  return {saturatingProduct(saturatingProduct(a.scale, b.scale), lengths.scale), a.batchPower + b.batchPower,
          lengths.lengths};
}

Extent operator/(Extent a, Extent b) {
  Extent lengths = divideLengths(a.lengths, b.lengths).value_or(1);
  return {a.scale / b.scale * lengths.scale, a.batchPower - b.batchPower, lengths.lengths};
}

Extent Extent::withBatch(int64_t batch) const {
  int64_t value = scale;
  for (int i = 0; i < batchPower; ++i)
    value = saturatingProduct(value, batch);
  return {value, 0, lengths};
}

int64_t Extent::at(int64_t batch) const {
  return saturatingProduct(withBatch(batch).scale, lengths ? lengths->atBounds : 1);
}

bool Extent::divides(Extent multiple) const {
  return scale > 0 && multiple.scale % scale == 0 && batchPower <= multiple.batchPower &&
         divideLengths(multiple.lengths, lengths);
}

std::string Extent::str() const {
  if (!hasBatch())
    return plan::formulaOf(toSize(*this));
  std::string batch = "B" + (batchPower == 1 ? "" : "^" + std::to_string(batchPower));
  if (!lengths)
    return (scale == 1 ? "" : std::to_string(scale)) + batch;
  std::string rest = withoutBatch(*this).str();
  return batch + "*" + (rest.find_first_of("+-/") == std::string::npos ? rest : "(" + rest + ")");
}

plan::Size toSize(Extent extent) {
  plan::Size size = extent.scale;
  for (int i = 0; i < extent.batchPower; ++i)
    size *= plan::Size::of({plan::Size::Symbol::Batch});
  return extent.lengths ? size * extent.lengths->value : size;
}

std::optional<Extent> addExtents(Extent a, Extent b) {
  if (a.scale == 0 || b.scale == 0)
    return a.scale == 0 ? b : a;
  int64_t scale = 0;
  if (a.batchPower != b.batchPower || __builtin_add_overflow(a.at(1), b.at(1), &scale) ||
      __builtin_add_overflow(a.scale, b.scale, &scale))
    return std::nullopt;
  if (a.lengths == b.lengths)
    return Extent(scale, a.batchPower, a.lengths);
  return Extent::of(toSize(withoutBatch(a)) + toSize(withoutBatch(b))) * Extent(1, a.batchPower);
}

std::optional<Extent> divideExtents(Extent dividend, Extent divisor) {
  if (divisor.divides(dividend))
    return dividend / divisor;
  if (dividend.hasBatch() || !divisor.isStatic() || divisor.scale < 1)
    return std::nullopt;
  return Extent::of(plan::divideRoundingDown(toSize(dividend), divisor.scale));
}

bool isAlwaysAtMost(Extent a, Extent b) {
  if (a.isStatic() && b.isStatic())
    return a.scale <= b.scale;
  // The batch is positive, so a common power of it decides nothing.
  Extent common(1, std::min(a.batchPower, b.batchPower));
  return plan::isNeverNegative(toSize(b / common) - toSize(a / common));
}

Extent commonMultiple(Extent a, Extent b) {
  Extent lengths = divideLengths(a.lengths, b.lengths)   ? Extent(1, 0, a.lengths)
                   : divideLengths(b.lengths, a.lengths) ? Extent(1, 0, b.lengths)
                                                         : multiplyLengths(a.lengths, b.lengths);
  return lengths * Extent(std::lcm(a.scale, b.scale), std::max(a.batchPower, b.batchPower));
}

Extent commonDivisor(Extent a, Extent b) {
  const LengthPolynomial *lengths = divideLengths(a.lengths, b.lengths)   ? b.lengths
                                    : divideLengths(b.lengths, a.lengths) ? a.lengths
                                                                          : nullptr;
  return {std::gcd(a.scale, b.scale), std::min(a.batchPower, b.batchPower), lengths};
}

} // namespace allot
