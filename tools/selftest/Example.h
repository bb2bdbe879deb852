#pragma once

#include "ir/graph/Builder.h"
#include "runtime/transfer/HostTensor.h"

#include <random>

namespace allot::selftest {

inline const Dim batchDim = Extent::batch();

/// Floats are drawn from [low, high), and integers from low to high - 1.
struct Range {
  double low = -1, high = 1;
};

/// A small model with a source of data for it. Both graphs return "result" and "loss".
struct Example {
  struct Input {
    std::string name;
    TensorType type;
    Range range;
  };

  Module module;
  std::vector<Input> inputs;

  TensorMap makeData(int64_t batch, uint64_t seed) const;
};

class ExampleMaker {
public:
  explicit ExampleMaker(uint64_t seed);

  Builder &builder() { return b; }
  /// The same on every platform, unlike the standard distributions.
  int64_t draw(int64_t count) { return static_cast<int64_t>(random() % count); }

  Value input(const Shape &shape, Range range = {}, ElementType element = ElementType::F32);
  Value parameter(const Shape &shape, Range range = {});
  /// Floats that a gradient flows into: a parameter, or, with a batch axis, data averaged with one.
  Value tensor(const Shape &shape, Range range = {});
  /// Keeps a moving average of `value` in a new statistic.
  void track(Value value);

  /// The loss is a sum of the result's elements with random weights, so that a misplaced gradient shows.
  llvm::Expected<Example> finish(Value result);

private:
  Example example;
  Graph graph;
  Builder b{graph};
  std::mt19937_64 random;
};

/// One of each op, in each of its forms.
struct OpCase {
  llvm::StringLiteral name;
  Value (*make)(ExampleMaker &, Builder &);
  llvm::Expected<Example> example() const;
};
llvm::ArrayRef<OpCase> opTable();

/// A network of 5 to 12 layers, with branches, shared weights, normalisation, dropout and reshapes across the
/// batch.
llvm::Expected<Example> randomGraph(uint64_t seed);

} // namespace allot::selftest
