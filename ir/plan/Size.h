#pragma once

#include "ir/support/DeviceGroup.h"

#include <cassert>
#include <compare>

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

struct Length;

/// The value of a named length; see Length.h.
struct LengthValue {
  const Length *length = nullptr;
  int64_t value = 0;
  friend auto operator<=>(const LengthValue &, const LengthValue &) = default;
};

/// What sizes depend on. `splits` is the plan's table. A length that has no value is at its greatest, where
/// every tensor is at its largest.
struct Binding {
  int64_t batch = 1;
  int device = 0;
  llvm::ArrayRef<Split> splits;
  llvm::ArrayRef<LengthValue> lengths;
};

/// The sizes that a run takes from the shapes of its inputs.
struct RunSizes {
  int64_t batch;
  llvm::SmallVector<LengthValue, 4> lengths;

  // NOLINTNEXTLINE(google-explicit-constructor): most programs have only a batch.
  RunSizes(int64_t batch = 1) : batch(batch) {}
  /// The result refers to these sizes.
  Binding on(int device = 0, llvm::ArrayRef<Split> splits = {}) const {
    return {batch, device, splits, lengths};
  }
  /// Such as "4 and seq = 17", to follow "a batch of".
  std::string str() const;
  friend std::strong_ordering operator<=>(const RunSizes &a, const RunSizes &b);
  friend bool operator==(const RunSizes &, const RunSizes &) = default;
};

/// An extent, stride or offset, as a polynomial in the batch, in lengths and in the bounds of a device's
/// shards. It lets one step describe the work of every device in every run. Equal polynomials compare equal.
class Size {
public:
  struct Symbol {
    enum Kind : uint8_t { Batch, ShardSize, ShardBegin, Length };
    Kind kind = Batch;
    /// Position in the table of splits; 0 unless it is a shard's.
    int split = 0;
    /// Null unless the kind is `Length`.
    const plan::Length *length = nullptr;

    bool isOfShard() const { return kind == ShardSize || kind == ShardBegin; }
    friend std::strong_ordering operator<=>(const Symbol &a, const Symbol &b);
    friend bool operator==(const Symbol &, const Symbol &) = default;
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
  /// Directly, and not only through a shard.
  bool dependsOnBatch() const;
  /// Whether it depends on neither the batch nor a shard.
  bool hasOnlyLengths() const;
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
  /// As `str`, but it also tells apart lengths of one name and different ranges.
  std::string key() const;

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
