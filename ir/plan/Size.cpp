#include "ir/plan/Size.h"

#include "ir/plan/Length.h"

#include <algorithm>
#include <limits>

namespace allot::plan {

static int64_t saturated(bool negative) {
  return negative ? std::numeric_limits<int64_t>::min() : std::numeric_limits<int64_t>::max();
}

static int64_t multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  return __builtin_mul_overflow(a, b, &result) ? saturated((a < 0) != (b < 0)) : result;
}

static int64_t add(int64_t a, int64_t b) {
  int64_t result = 0;
  return __builtin_add_overflow(a, b, &result) ? saturated(a < 0) : result;
}

int64_t Split::parts(int64_t batch) const {
  int64_t count = scale;
  for (int i = 0; i < batchPower; ++i)
    count = multiply(count, batch);
  return count;
}

ShardBounds Split::bounds(int64_t batch, int device) const {
  int rank = group.rankOf(device);
  return rank < 0 ? ShardBounds{} : group.shard(parts(batch), rank, over);
}

std::string RunSizes::str() const {
  std::string text = std::to_string(batch);
  for (const LengthValue &bound : lengths)
    text += (&bound == &lengths.back() ? " and " : ", ") + bound.length->name + " = " +
            std::to_string(bound.value);
  return text;
}

std::strong_ordering operator<=>(const RunSizes &a, const RunSizes &b) {
  if (a.batch != b.batch)
    return a.batch <=> b.batch;
  return std::lexicographical_compare_three_way(a.lengths.begin(), a.lengths.end(), b.lengths.begin(),
                                                b.lengths.end());
}

std::strong_ordering operator<=>(const Size::Symbol &a, const Size::Symbol &b) {
  if (a.length && b.length && a.length != b.length)
    return a.length->key <=> b.length->key;
  return a.kind != b.kind ? a.kind <=> b.kind : a.split <=> b.split;
}

Size Size::of(Symbol symbol) {
  Size size;
  size.symbolicTerms.push_back({.coefficient = 1, .symbols = {symbol}});
  return size;
}

bool Size::dependsOnBatch() const {
  return std::ranges::any_of(symbolicTerms,
                             [](const Term &term) { return term.symbols.front().kind == Symbol::Batch; });
}

bool Size::hasOnlyLengths() const {
  return std::ranges::all_of(symbolicTerms,
                             [](const Term &term) { return term.symbols.front().length != nullptr; });
}

int64_t Size::evaluate(const Binding &binding) const {
  int64_t sum = constantPart;
  for (const Term &term : symbolicTerms) {
    int64_t product = term.coefficient;
    for (Symbol symbol : term.symbols) {
      int64_t factor = symbol.length ? symbol.length->evaluate(binding) : binding.batch;
      if (symbol.isOfShard()) {
        ShardBounds bounds = binding.splits[symbol.split].bounds(binding.batch, binding.device);
        factor = symbol.kind == Symbol::ShardSize ? bounds.size : bounds.begin;
      }
      product = multiply(product, factor);
    }
    sum = add(sum, product);
  }
  return sum;
}

static std::string textOf(const Size &size, std::string Length::*spelling) {
  std::string text = size.constant() != 0 || size.isConstant() ? std::to_string(size.constant()) : "";
  for (const Size::Term &term : size.terms()) {
    text += (text.empty() ? "" : "+") + std::to_string(term.coefficient);
    for (Size::Symbol symbol : term.symbols) {
      if (symbol.length)
        text += "*(" + symbol.length->*spelling + ")";
      else if (symbol.kind == Size::Symbol::Batch)
        text += "*B";
      else
        text += (symbol.kind == Size::Symbol::ShardSize ? "*size" : "*begin") + std::to_string(symbol.split);
    }
  }
  return text;
}

std::string Size::str() const { return textOf(*this, &Length::text); }
std::string Size::key() const { return textOf(*this, &Length::key); }

void Size::addTerm(Term term) {
  if (term.coefficient == 0)
    return;
  Term *place = std::lower_bound(symbolicTerms.begin(), symbolicTerms.end(), term,
                                 [](const Term &a, const Term &b) { return a.symbols < b.symbols; });
  if (place == symbolicTerms.end() || place->symbols != term.symbols) {
    symbolicTerms.insert(place, std::move(term));
    return;
  }
  place->coefficient = add(place->coefficient, term.coefficient);
  if (place->coefficient == 0)
    symbolicTerms.erase(place);
}

Size &Size::operator+=(const Size &other) {
  constantPart = add(constantPart, other.constantPart);
  for (const Term &term : llvm::SmallVector<Term, 2>(other.terms()))
    addTerm(term);
  return *this;
}

Size &Size::operator*=(const Size &other) {
  Size product(multiply(constantPart, other.constantPart));
  for (const Term &right : other.symbolicTerms)
    product.addTerm({multiply(constantPart, right.coefficient), right.symbols});
  for (const Term &left : symbolicTerms) {
    product.addTerm({multiply(left.coefficient, other.constantPart), left.symbols});
    for (const Term &right : other.symbolicTerms) {
      Term term{multiply(left.coefficient, right.coefficient), left.symbols};
      term.symbols.append(right.symbols);
      std::sort(term.symbols.begin(), term.symbols.end());
      product.addTerm(std::move(term));
    }
  }
  return *this = std::move(product);
}

} // namespace allot::plan
