#pragma once

#include "ir/support/DeviceGroup.h"

#include <cassert>

namespace allot::plan {

/// A dimension of `scale` · batch^`batchPower` parts, shared out over a group.
struct Split {
  int64_t scale = 1;
  int batchPower = 0;
  DeviceGroup group;
  GridAxis over = GridAxis::Both;

  int64_t parts(int64_t batch) const;
  /// Empty for a device outside the group.
  ShardBounds bounds(int64_t batch, int device) const;
  friend bool operator==(const Split &, const Split &) = default;
};

/// What sizes depend on. `splits` is the plan's table.
struct Binding {
  int64_t batch = 1;
  int device = 0;
  llvm::ArrayRef<Split> splits;
};

/// An extent, stride or offset, as a polynomial in the batch and in the bounds of a device's shards. It lets
/// one step describe the work of every device at every batch. Equal polynomials compare equal.
class Size {
public:
  struct Symbol {
    enum Kind : uint8_t { Batch, ShardSize, ShardBegin };
    Kind kind = Batch;
    /// Position in the table of splits; 0 for `Batch`.
    int split = 0;
    friend auto operator<=>(const Symbol &, const Symbol &) = default;
  };
  struct Term {
    int64_t coefficient = 0;
    /// Sorted; a symbol repeats for a power. Never empty.
    llvm::SmallVector<Symbol, 2> symbols;
    friend bool operator==(const Term &, const Term &) = default;
  };

  Size(int64_t value = 0) : constantPart(value) {} // NOLINT(google-explicit-constructor): a size is a number.
  static Size of(Symbol symbol);

  bool isConstant() const { return symbolicTerms.empty(); }
  /// The value of a constant, as every size of a bound step is.
  int64_t value() const {
    assert(isConstant() && "bind the step first");
    return constantPart;
  }
  /// The size is `constant()` plus the sum of `terms()`.
  int64_t constant() const { return constantPart; }
  llvm::ArrayRef<Term> terms() const { return symbolicTerms; }

  /// Saturates on overflow, which a verifier then sees as out of range.
  int64_t evaluate(const Binding &binding) const;
  std::string str() const;

  Size &operator+=(const Size &other);
  Size &operator*=(const Size &other);
  friend Size operator+(Size a, const Size &b) { return a += b; }
  friend Size operator*(Size a, const Size &b) { return a *= b; }
  friend Size operator-(Size a, const Size &b) { return a += b * -1; }
  friend bool operator==(const Size &, const Size &) = default;

private:
  void addTerm(Term term);

  int64_t constantPart = 0;
  llvm::SmallVector<Term, 0> symbolicTerms;
};

using Sizes = llvm::SmallVector<Size, 4>;

} // namespace allot::plan
