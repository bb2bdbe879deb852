#include "ir/graph/Losses.h"
#include "ir/graph/Ops.h"
#include "ir/graph/ops/Attention.h"
#include "tools/selftest/Example.h"

namespace allot::selftest {
namespace {

using enum ScalarOp;
using Maker = ExampleMaker;

constexpr Range positive{0.5, 2};

/// Several ops in one case, side by side, because each case costs a compilation.
Value eachUnary(Builder &b, Value x, llvm::ArrayRef<ScalarOp> ops) {
  llvm::SmallVector<Value> results;
  for (ScalarOp op : ops)
    results.push_back(b.apply(op, x));
  return b.concat(results, 1);
}

Value eachBinary(Maker &m, Builder &b, llvm::ArrayRef<ScalarOp> ops, Range range,
                 ElementType element = ElementType::F32) {
  auto operand = [&](const Shape &shape) {
    return isFloat(element) ? m.tensor(shape, range) : m.input(shape, range, element);
  };
  Value x = operand({batchDim, 11}), y = operand({11});
  llvm::SmallVector<Value> results;
  for (ScalarOp op : ops)
    results.push_back(b.cast(b.apply(op, {x, y}), element));
  return b.concat(results, 1);
}

Window plainWindow(size_t rank, int64_t stride, int64_t pad) {
  return {Ints(rank, stride), Ints(rank, 1), Ints(rank, pad), Ints(rank, pad)};
}

Value conv(Maker &m, Builder &b, const Shape &input, const Shape &filter, const Window &window) {
  Value x = m.tensor(input);
  return b.conv(x, m.parameter(filter), window);
}

Value matmul(Maker &m, Builder &b, const Shape &lhs, const Shape &rhs) {
  Value x = m.tensor(lhs);
  return b.matmul(x, m.tensor(rhs));
}

Value withBias(Maker &m, Builder &b, Value x) {
  return b.add(x, b.broadcast(m.parameter({x->type.dim(1)}), x->type.shape, 1));
}

Value normalized(Builder &b, Value x, const Ints &axes) {
  Value mean = b.moment(x, axes, 1);
  return b.normalize(x, mean, b.moment(x, axes, 2), axes, 1e-5);
}

/// Gives `settings` 6 heads of queries, which share `groups` of keys.
Value attend(Maker &m, Builder &b, int64_t queries, int64_t keys, int64_t groups, ops::Attention settings) {
  settings.query = m.tensor({batchDim, queries, 6, 2});
  settings.key = m.tensor({batchDim, keys, groups, 2});
  settings.value = m.tensor({batchDim, keys, groups, 3});
  settings.scale = 1.5;
  return settings.build(b);
}

Value coinFlips(Maker &m, Builder &b, const Shape &shape) { return b.apply(Less, m.input(shape), 0.3); }

template <ReduceKind Kind> Value reduction(Maker &m, Builder &b) {
  Value x = m.tensor({batchDim, 3, 4}, {0.7, 1.3});
  Value rows = b.reduce(Kind, x, 2);
  return b.add(rows, b.reduce(Kind, x, {0, 2}));
}

Value gathered(Maker &m, Builder &b, const Shape &table, const Shape &picks, const Shape &result,
               const Ints &axes, int64_t axis) {
  Value indices = m.input(picks, {0, static_cast<double>(table[axis].size.scale)}, ElementType::I64);
  return b.gather(m.tensor(table), b.broadcast(indices, result, axes), axis);
}

Value sorted(Builder &b, Value x, int64_t axis, Extent count, bool descending) {
  auto [values, positions] = b.sort(x, axis, count, descending);
  return b.add(values, b.cast(positions, ElementType::F32));
}

Value classLoss(Maker &m, Builder &b, const Shape &scores, const Shape &labels, bool isWeighted) {
  Value logProbabilities = b.softmax(m.tensor(scores), 1, /*logarithm=*/true);
  Value target = m.input(labels, {0, 5}, ElementType::I64);
  Value weights = isWeighted ? m.input({5}, positive) : nullptr;
  return negativeLogLikelihood(b, logProbabilities, target,
                               {.classWeights = weights, .ignoredLabel = isWeighted ? 2 : -100});
}

const OpCase table[] = {
    {"smooth_unary",
     [](Maker &m, Builder &b) {
       return eachUnary(b, m.tensor({batchDim, 9}, {-3, 3}), {Neg, Exp, Tanh, Erf, Sin, Cos, Sigmoid});
     }},
    {"positive_unary",
     [](Maker &m, Builder &b) { return eachUnary(b, m.tensor({batchDim, 9}, positive), {Log, Log1p, Sqrt}); }},
    {"stepped_unary",
     [](Maker &m, Builder &b) {
       return eachUnary(b, m.tensor({batchDim, 9}, {-4, 4}), {Abs, Sign, Floor, Ceil, Round});
     }},
    {"relu", [](Maker &m, Builder &b) { return b.relu(m.tensor({batchDim, 19})); }},
    {"gelu", [](Maker &m, Builder &b) { return b.create(ops::gelu, m.tensor({batchDim, 19}, {-5, 5})); }},
    {"arithmetic",
     [](Maker &m, Builder &b) {
       return eachBinary(m, b, {Add, Sub, Mul, Div, Rem, Pow, Max, Min}, positive);
     }},
    {"comparisons",
     [](Maker &m, Builder &b) {
       return eachBinary(m, b, {Equal, Less, LessEqual}, {-2, 3}, ElementType::I32);
     }},
    {"integers",
     [](Maker &m, Builder &b) {
       return eachBinary(m, b, {Add, Mul, Div, Rem, Max, And, Or, Xor, ShiftRight}, {0, 9}, ElementType::I64);
     }},
    {"select",
     [](Maker &m, Builder &b) {
       Value flags = m.input({batchDim, 1}, {0, 2}, ElementType::Bool), x = m.tensor({batchDim, 6});
       return b.select(b.apply(Not, flags), x, m.tensor({6}));
     }},
    {"cast",
     [](Maker &m, Builder &b) { return b.apply(Exp, b.cast(m.tensor({batchDim, 6}), ElementType::F64)); }},
    {"sources",
     [](Maker &m, Builder &b) {
       Value x = m.tensor({batchDim, 3});
       x = b.mul(x, b.cast(b.iota(x->type.shape, 0), ElementType::F32));
       x = b.div(x, b.size(Extent(2, 1), ElementType::F32));
       return b.mul(x, b.constant({ElementType::F32, {3}}, Blob::copyOf(std::vector<float>{1, -2, 3})));
     }},
    {"transpose", [](Maker &m, Builder &b) { return b.transpose(m.tensor({batchDim, 3, 5, 2}), {2, 0, 3, 1}); }},
    {"reshape_across_batch",
     [](Maker &m, Builder &b) { return b.reshape(m.tensor({3, batchDim, 4}), {Extent(6, 1), 2}); }},
    {"reshape_transposed",
     [](Maker &m, Builder &b) { return b.reshape(b.swapLastTwo(m.tensor({batchDim, 6, 4})), {batchDim, 3, 8}); }},
    {"slice",
     [](Maker &m, Builder &b) { return b.slice(b.slice(m.tensor({batchDim, 9, 5}), 1, 1, 3, 3), 2, 4, 2, -2); }},
    {"pad", [](Maker &m, Builder &b) { return b.pad(b.pad(m.tensor({batchDim, 3, 4}), 1, 2, 9, 2), 2, 1, 6); }},
    {"concat",
     [](Maker &m, Builder &b) {
       return b.concat({m.tensor({batchDim, 2, 3}), m.tensor({batchDim, 1, 3}), m.tensor({batchDim, 2, 3})}, 1);
     }},
    {"concat_batches",
     [](Maker &m, Builder &b) { return b.concat({m.tensor({batchDim, 3}), m.tensor({batchDim, 3})}, 0); }},
    {"sum", reduction<ReduceKind::Sum>},
    {"product", reduction<ReduceKind::Product>},
    {"max", reduction<ReduceKind::Max>},
    {"min", reduction<ReduceKind::Min>},
    {"argmax", reduction<ReduceKind::ArgMax>},
    {"argmin", reduction<ReduceKind::ArgMin>},
    {"embedding",
     [](Maker &m, Builder &b) { return gathered(m, b, {7, 5}, {batchDim, 3}, {batchDim, 3, 5}, {0, 1}, 0); }},
    {"gather_elements",
     [](Maker &m, Builder &b) {
       return gathered(m, b, {batchDim, 4, 2}, {batchDim, 6, 2}, {batchDim, 6, 2}, {0, 1, 2}, 1);
     }},
    {"sort", [](Maker &m, Builder &b) { return sorted(b, m.tensor({batchDim, 11, 2}), 1, 11, /*descending=*/false); }},
    {"top_k", [](Maker &m, Builder &b) { return sorted(b, m.tensor({batchDim, 37}), 1, 2, /*descending=*/true); }},
    {"sort_ties",
     [](Maker &m, Builder &b) {
       Value keys = m.input({batchDim, 9}, {0, 3}, ElementType::I32);
       return b.gather(m.tensor({batchDim, 9}), b.sort(keys, 1, 9, /*descending=*/true).positions, 1);
     }},
    {"sort_over_batch",
     [](Maker &m, Builder &b) { return sorted(b, m.tensor({batchDim, 4}), 0, batchDim.size, /*descending=*/false); }},
    {"scatter",
     [](Maker &m, Builder &b) {
       Value indices = m.input({batchDim, 7, 2}, {-1, 5}, ElementType::I64), data = m.tensor({batchDim, 4, 2});
       return b.scatter(data, indices, m.tensor({batchDim, 7, 2}), 1);
     }},
    {"barrier",
     [](Maker &m, Builder &b) {
       Value x = m.tensor({batchDim, 5}), weight = m.parameter({5, 5});
       Value first = b.apply(Tanh, b.matmul(x, weight));
       return b.mul(first, b.apply(Tanh, b.matmul(b.barrier(x, first), weight)));
     }},
    {"linear",
     [](Maker &m, Builder &b) {
       Value x = m.tensor({batchDim, 13});
       return b.relu(withBias(m, b, b.matmul(x, b.swapLastTwo(m.parameter({6, 13})))));
     }},
    {"batched_matmul", [](Maker &m, Builder &b) { return matmul(m, b, {batchDim, 2, 3, 4}, {batchDim, 2, 4, 5}); }},
    {"matmul_over_batch", [](Maker &m, Builder &b) { return matmul(m, b, {3, batchDim}, {batchDim, 4}); }},
    {"batch_by_batch", [](Maker &m, Builder &b) { return matmul(m, b, {batchDim, 3}, {3, batchDim}); }},
    {"matrix_by_vector", [](Maker &m, Builder &b) { return matmul(m, b, {batchDim, 10}, {10, 1}); }},
    {"conv",
     [](Maker &m, Builder &b) {
       return b.relu(withBias(m, b, conv(m, b, {batchDim, 3, 6, 5}, {4, 3, 3, 3}, plainWindow(2, 1, 1))));
     }},
    {"conv_uneven",
     [](Maker &m, Builder &b) {
       return conv(m, b, {batchDim, 2, 9, 8}, {3, 2, 2, 3}, {{2, 3}, {2, 1}, {0, 2}, {1, 0}});
     }},
    {"conv_grouped",
     [](Maker &m, Builder &b) { return conv(m, b, {batchDim, 6, 4, 4}, {9, 2, 3, 3}, plainWindow(2, 1, 1)); }},
    {"conv_depthwise",
     [](Maker &m, Builder &b) { return conv(m, b, {batchDim, 4, 5, 5}, {4, 1, 3, 3}, plainWindow(2, 2, 1)); }},
    {"conv_1d",
     [](Maker &m, Builder &b) { return conv(m, b, {batchDim, 3, 9}, {2, 3, 3}, plainWindow(1, 2, 0)); }},
    {"conv_3d",
     [](Maker &m, Builder &b) {
       return conv(m, b, {batchDim, 2, 3, 4, 3}, {2, 2, 2, 2, 2}, plainWindow(3, 1, 0));
     }},
    {"conv_transposed",
     [](Maker &m, Builder &b) {
       Value x = m.tensor({batchDim, 3, 3, 2});
       return b.convData(x, m.parameter({3, 2, 4, 4}), plainWindow(2, 2, 1), {batchDim, 2, 6, 5});
     }},
    {"max_pool",
     [](Maker &m, Builder &b) {
       return b.maxPool(m.tensor({batchDim, 3, 7, 6}), {3, 3}, plainWindow(2, 2, 1));
     }},
    {"max_pool_uneven",
     [](Maker &m, Builder &b) {
       return b.maxPool(m.tensor({batchDim, 2, 8, 7}), {2, 2}, {{1, 3}, {3, 1}, {1, 0}, {0, 1}});
     }},
    {"resample",
     [](Maker &m, Builder &b) {
       return b.resample(m.tensor({batchDim, 2, 3, 2}),
                         {AxisTaps{2, 2, {0, 1, 1, 2, 2, -1, 0, 0}, {0.25, 0.75, 0.5, 0.5, 1, 9, 2, -1}},
                          AxisTaps{3, 1, {1, 1, 0}, {1, 2, 3}}});
     }},
    {"batch_norm", [](Maker &m, Builder &b) { return normalized(b, m.tensor({batchDim, 3, 4, 2}), {0, 2, 3}); }},
    {"layer_norm", [](Maker &m, Builder &b) { return normalized(b, m.tensor({batchDim, 3, 10}), {2}); }},
    {"softmax", [](Maker &m, Builder &b) { return b.softmax(m.tensor({batchDim, 6, 3}, {-4, 4}), 1); }},
    {"softmax_over_batch",
     [](Maker &m, Builder &b) { return b.softmax(m.tensor({batchDim, 4}), 0, /*logarithm=*/true); }},
    {"dropout", [](Maker &m, Builder &b) { return b.dropout(m.tensor({batchDim, 5, 4}), 0.4, 3); }},
    {"reduce_precision",
     [](Maker &m, Builder &b) {
       Value rounded = b.create(ops::reducePrecision, m.input({batchDim, 19}),
                                Attributes().setInteger("exponent_bits", 5).setInteger("mantissa_bits", 10));
       return b.mul(m.tensor({batchDim, 19}), rounded);
     }},
    {"attention_causal", [](Maker &m, Builder &b) { return attend(m, b, 4, 4, 2, {.maxOffset = 0}); }},
    {"attention_on_slices",
     [](Maker &m, Builder &b) {
       Value packed = m.tensor({batchDim, 3, 18});
       auto part = [&](int64_t start) { return b.reshape(b.slice(packed, 2, start, 6), {batchDim, 3, 3, 2}); };
       return ops::Attention{.query = part(0), .key = part(6), .value = part(12)}.build(b);
     }},
    {"attention_padded_window",
     [](Maker &m, Builder &b) {
       return attend(m, b, 3, 5, 1, {.mask = coinFlips(m, b, {batchDim, 1, 1, 5}), .minOffset = -1, .maxOffset = 0,
                                     .fromEnd = true, .zeroesEmptyRows = true});
     }},
    {"attention_documents_with_bias",
     [](Maker &m, Builder &b) {
       Value documents = m.input({batchDim, 1, 4, 1}, {0, 2}, ElementType::I64);
       return attend(m, b, 4, 4, 3, {.bias = m.parameter({1, 6, 4, 4}), .queryLabels = documents,
                                     .keyLabels = b.swapLastTwo(documents)});
     }},
    {"attention_dropout",
     [](Maker &m, Builder &b) {
       Value draws = b.create(ops::random, {b.controlInput(seedInput), b.controlInput(stepInput)},
                              Attributes().setInteger("stream", 2), TensorType{ElementType::F32, {batchDim, 6, 3, 1}});
       return attend(m, b, 3, 4, 6, {.mask = coinFlips(m, b, {batchDim, 6, 3, 4}), .fill = -3, .addsFill = true,
                                     .dropout = 0.25, .draws = draws});
     }},
    {"cross_entropy",
     [](Maker &m, Builder &b) { return classLoss(m, b, {batchDim, 5}, {batchDim}, /*isWeighted=*/false); }},
    {"weighted_cross_entropy",
     [](Maker &m, Builder &b) { return classLoss(m, b, {batchDim, 5, 6}, {batchDim, 6}, /*isWeighted=*/true); }},
    {"bce_logits",
     [](Maker &m, Builder &b) {
       Value logits = m.tensor({batchDim, 4}, {-6, 6});
       return binaryCrossEntropyWithLogits(b, logits, m.input({batchDim, 4}, {0, 1}));
     }},
};

} // namespace

llvm::ArrayRef<OpCase> opTable() { return table; }

} // namespace allot::selftest
