#include "ir/plan/Length.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

namespace allot::plan {
namespace {

using Symbol = Size::Symbol;
using Term = Size::Term;

/// Products of divisors stay below this, so that they do not overflow.
constexpr int64_t largestDivisor = int64_t{1} << 31;
/// No tensor has more rows.
constexpr int64_t largestBatch = int64_t{1} << 30;

Size intern(const Length &length) {
  if (length.least == length.greatest)
    return length.least;
  static std::mutex mutex;
  // Never freed, since threads may use lengths while the process exits.
  static auto &lengths = *new std::map<std::string, Length>();
  std::lock_guard lock(mutex);
  return Size::of({.kind = Symbol::Length, .length = &lengths.try_emplace(length.key, length).first->second});
}

Size productOf(int64_t coefficient, llvm::ArrayRef<Symbol> symbols) {
  Size product = coefficient;
  for (Symbol symbol : symbols)
    product *= Size::of(symbol);
  return product;
}

int64_t leastOf(Symbol symbol) { return symbol.length ? symbol.length->least : 1; }
int64_t greatestOf(Symbol symbol) { return symbol.length ? symbol.length->greatest : largestBatch; }

/// The unnamed length that a term is a multiple of, if it has no other symbol.
const Length *soleQuotientOf(const Term &term) {
  const Length *length = term.symbols.size() == 1 ? term.symbols.front().length : nullptr;
  return length && !length->isNamed() ? length : nullptr;
}

/// The greatest term by degree and then by symbols, an order that multiplication keeps.
Term leadingTermOf(const Size &size) {
  if (size.isConstant())
    return {size.constant()};
  return *llvm::max_element(size.terms(), [](const Term &a, const Term &b) {
    return a.symbols.size() != b.symbols.size() ? a.symbols.size() < b.symbols.size() : a.symbols < b.symbols;
  });
}

/// A lower bound that takes the symbols as independent, and is exact where no term has two.
long double lowerBoundOf(const Size &size) {
  // Once each symbol counts from its least value, a term with a positive coefficient is least at 0.
  Size shifted = substitute(size, [](Symbol symbol) { return Size::of(symbol) + leastOf(symbol); });
  auto bound = static_cast<long double>(shifted.constant());
  for (const Term &term : shifted.terms()) {
    auto product = static_cast<long double>(std::min<int64_t>(term.coefficient, 0));
    for (Symbol symbol : term.symbols)
      product *= static_cast<long double>(greatestOf(symbol) - leastOf(symbol));
    bound += product;
  }
  return bound;
}

bool holdsByRelaxation(const Size &size) {
  // `scaled` is never more than `scale` · `size`. Each round replaces a quotient by a bound in its dividend,
  // which shows what cancels in such as s - 2·(s / 2).
  Size scaled = size;
  for (int64_t scale = 1; lowerBoundOf(scaled) <= static_cast<long double>(-scale);) {
    const Term *term = llvm::find_if(scaled.terms(), soleQuotientOf);
    const Length *quotient = term == scaled.terms().end() ? nullptr : soleQuotientOf(*term);
    if (!quotient || quotient->divisor > largestDivisor / scale)
      return false;
    Size bound = quotient->dividend - (term->coefficient > 0 ? quotient->divisor - 1 : 0);
    scaled = (scaled - productOf(term->coefficient, term->symbols)) * quotient->divisor +
             bound * term->coefficient;
    scale *= quotient->divisor;
  }
  return true;
}

/// Every symbol grows with the named lengths. So within a box of their values, the positive terms are least
/// at one corner and the negative ones at the other. Boxes are halved until that shows each to be safe.
bool holdsByBisection(const Size &size) {
  constexpr int mostBoxes = 1 << 12;
  if (!size.hasOnlyLengths())
    return false;
  Size gains = size.constant(), losses;
  for (const Term &term : size.terms())
    (term.coefficient > 0 ? gains : losses) += productOf(term.coefficient, term.symbols);
  std::vector<std::pair<RunSizes, RunSizes>> boxes(1);
  forEachNamedLength(size, [&](const Length &length) {
    auto &[low, high] = boxes.front();
    if (std::ranges::count(low.lengths, &length, &LengthValue::length) == 0) {
      low.lengths.push_back({&length, length.range().least});
      high.lengths.push_back({&length, length.range().greatest});
    }
  });
  for (int count = 0; !boxes.empty(); ++count) {
    auto [low, high] = boxes.back();
    boxes.pop_back();
    if ((Size(gains.evaluate(low.on())) + losses.evaluate(high.on())).value() >= 0)
      continue;
    if (count >= mostBoxes || size.evaluate(low.on()) < 0 || size.evaluate(high.on()) < 0)
      return false;
    auto stepsAlong = [&](size_t i) {
      return (high.lengths[i].value - low.lengths[i].value) / low.lengths[i].length->divisor;
    };
    size_t widest = 0;
    for (size_t i = 1; i < low.lengths.size(); ++i)
      widest = stepsAlong(i) > stepsAlong(widest) ? i : widest;
    int64_t step = low.lengths[widest].length->divisor;
    int64_t middle = low.lengths[widest].value + stepsAlong(widest) / 2 * step;
    boxes.emplace_back(low, high).second.lengths[widest].value = middle;
    boxes.emplace_back(low, high).first.lengths[widest].value = middle + step;
  }
  return true;
}

std::string formulaOf(const Term &term, llvm::StringRef batchName, bool isNegated) {
  uint64_t coefficient = llvm::AbsoluteValue(term.coefficient);
  std::vector<std::string> factors;
  for (Symbol symbol : term.symbols) {
    const Length *length = symbol.length;
    if (length && length->isNamed() && coefficient % length->divisor == 0) {
      coefficient /= length->divisor;
      factors.push_back(length->name);
    } else if (length) {
      bool standsAlone = term.symbols.size() == 1 && coefficient == 1 && !isNegated;
      factors.push_back(standsAlone ? length->text : "(" + length->text + ")");
    } else {
      factors.push_back(batchName.str());
    }
  }
  std::string text = coefficient == 1 ? "" : std::to_string(coefficient);
  for (const std::string &factor : factors)
    text += (text.empty() ? "" : "*") + factor;
  return text;
}

} // namespace

bool LengthRange::isValid() const {
  return least >= 0 && least <= greatest && greatest <= limit && step >= 1 && least % step == 0 &&
         greatest % step == 0;
}

std::string LengthRange::str() const {
  return std::to_string(least) + ".." + std::to_string(greatest) +
         (step == 1 ? "" : " step " + std::to_string(step));
}

int64_t Length::evaluate(const Binding &binding) const {
  if (!isNamed())
    return binding.lengths.empty() ? greatest : dividend.evaluate(binding) / divisor;
  const LengthValue *bound = std::ranges::find(binding.lengths, this, &LengthValue::length);
  return bound == binding.lengths.end() ? greatest : bound->value / divisor;
}

Size namedLength(llvm::StringRef name, const LengthRange &range) {
  assert(range.isValid() && !name.empty());
  Size steps = intern({.name = name.str(),
                       .divisor = range.step,
                       .least = range.least / range.step,
                       .greatest = range.greatest / range.step,
                       .text = name.str() + (range.step == 1 ? "" : "/" + std::to_string(range.step)),
                       .key = name.str() + ":" + range.str()});
  return steps * range.step;
}

Size substitute(const Size &size, llvm::function_ref<Size(Symbol)> replacement) {
  Size sum = size.constant();
  for (const Term &term : size.terms()) {
    Size product = term.coefficient;
    for (Symbol symbol : term.symbols)
      product *= replacement(symbol);
    sum += product;
  }
  return sum;
}

Size divideRoundingDown(const Size &dividend, int64_t divisor) {
  assert(divisor > 0);
  Size whole = llvm::divideFloorSigned(dividend.constant(), divisor), rest;
  for (const Term &term : dividend.terms()) {
    whole += productOf(llvm::divideFloorSigned(term.coefficient, divisor), term.symbols);
    rest += productOf(llvm::mod(term.coefficient, divisor), term.symbols);
  }
  if (rest.isConstant())
    return whole;
  int64_t common = std::gcd(contentOf(rest), divisor);
  rest = *divideExactly(rest, common) + llvm::mod(dividend.constant(), divisor) / common;
  divisor /= common;

  // (p / a + q) / b = (p + a·q) / (a·b)
  for (const Term &term : rest.terms())
    if (const Length *inner = soleQuotientOf(term);
        inner && term.coefficient == 1 && inner->divisor <= largestDivisor / divisor)
      return whole +
             divideRoundingDown(inner->dividend + (rest - productOf(1, term.symbols)) * inner->divisor,
                                inner->divisor * divisor);

  std::string text = plan::formulaOf(rest), over = "/" + std::to_string(divisor);
  bool isOneName = text.find_first_of("+*/") == std::string::npos;
  return whole + intern({.dividend = rest,
                         .divisor = divisor,
                         .least = substitute(rest, leastOf).value() / divisor,
                         .greatest = rest.evaluate({}) / divisor,
                         .text = (isOneName ? text : "(" + text + ")") + over,
                         .key = "~(" + rest.key() + ")" + over});
}

std::optional<Size> divideExactly(Size dividend, const Size &divisor) {
  // Long division ends by itself, unless a coefficient has saturated.
  constexpr int mostTerms = 1 << 12;
  Term lead = leadingTermOf(divisor);
  Size quotient;
  for (int count = 0; dividend != 0; ++count) {
    Term top = leadingTermOf(dividend);
    if (count == mostTerms || lead.coefficient == 0 || top.coefficient == INT64_MIN ||
        top.coefficient % lead.coefficient != 0 || !std::ranges::includes(top.symbols, lead.symbols))
      return std::nullopt;
    llvm::SmallVector<Symbol, 2> others;
    std::ranges::set_difference(top.symbols, lead.symbols, std::back_inserter(others));
    Size part = productOf(top.coefficient / lead.coefficient, others);
    quotient += part;
    dividend = dividend - part * divisor;
  }
  return quotient;
}

bool isNeverNegative(const Size &size) { return holdsByRelaxation(size) || holdsByBisection(size); }

int64_t contentOf(const Size &size) {
  uint64_t content = llvm::AbsoluteValue(size.constant());
  for (const Term &term : size.terms())
    content = std::gcd(content, llvm::AbsoluteValue(term.coefficient));
  return static_cast<int64_t>(std::min<uint64_t>(content, INT64_MAX));
}

void forEachNamedLength(const Size &size, llvm::function_ref<void(const Length &)> visit) {
  for (const Term &term : size.terms())
    for (Symbol symbol : term.symbols) {
      if (symbol.length && symbol.length->isNamed())
        visit(*symbol.length);
      else if (symbol.length)
        forEachNamedLength(symbol.length->dividend, visit);
    }
}

std::optional<Symbol> symbolGivenBy(const Size &extent, llvm::function_ref<bool(Symbol)> isKnown) {
  std::optional<Symbol> unknown;
  bool isSolvable = true;
  for (const Term &term : extent.terms())
    for (Symbol symbol : term.symbols) {
      if (symbol.length && !symbol.length->isNamed()) {
        forEachNamedLength(symbol.length->dividend, [&](const Length &inner) {
          isSolvable &= isKnown({.kind = Symbol::Length, .length = &inner});
        });
      } else if (!isKnown(symbol)) {
        isSolvable &= unknown.value_or(symbol) == symbol;
        unknown = symbol;
      }
    }
  if (!isSolvable || !unknown)
    return std::nullopt;
  // Runs ask this, and the common case must not allocate.
  if (extent.terms().size() == 1 && extent.terms().front().symbols.size() == 1)
    return extent.terms().front().coefficient > 0 ? unknown : std::nullopt;
  Size next =
      substitute(extent, [&](Symbol symbol) { return Size::of(symbol) + (symbol == unknown ? 1 : 0); });
  return isNeverNegative(next - extent - 1) ? unknown : std::nullopt;
}

std::string formulaOf(const Size &size, llvm::StringRef batchName) {
  std::string text;
  for (bool isNegative : {false, true}) {
    const char *sign = isNegative ? "-" : "+";
    for (const Term &term : size.terms())
      if ((term.coefficient < 0) == isNegative)
        text += sign + formulaOf(term, batchName, isNegative);
    if (size.constant() != 0 && (size.constant() < 0) == isNegative)
      text += sign + std::to_string(llvm::AbsoluteValue(size.constant()));
  }
  return text.empty() ? "0" : text.substr(text.starts_with('+') ? 1 : 0);
}

} // namespace allot::plan
