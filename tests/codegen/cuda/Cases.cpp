#include "tests/codegen/cuda/Cases.h"

#include "tests/support/KernelPatterns.h"

#include <llvm/ADT/StringSet.h>

#include <numeric>

namespace allot::test {
namespace {

using enum ScalarOp;
using enum ElementType;

/// A later stage stores over part of what an earlier one did, through other threads.
KernelCase overwriteCase(int64_t rows, int64_t width, bool reduces) {
  KernelBuilder b({rows}, {width, width / 2});
  int out = b.operand();
  b.stage(1);
  int x = b.input({width, 1});
  int highest = reduces ? b.reduce(ReduceKind::Max, x) : b.real(7);
  b.stage(1);
  b.store(b.at(out, {width, 1}), b.apply(Add, {x, highest}));
  b.stage(2);
  b.store(b.at(out, {width, 0, -1}, width - 1), highest);
  return b.finish("overwrite_" + std::to_string(width) + (reduces ? "_reduced" : ""));
}

KernelCase inPlaceCentringCase(int64_t rows, int64_t width) {
  KernelBuilder b({rows}, {width});
  plan::Access row = b.at(b.operand(), {width, 1});
  b.stage(1);
  int x = b.load(row);
  int sum = b.reduce(ReduceKind::Sum, x);
  b.stage(1);
  b.store(row, b.apply(Sub, {x, sum}));
  return b.finish("inPlaceCentring_" + std::to_string(width));
}

/// Windows that overlap, with no checked index.
KernelCase overlapAddCase(int64_t frames, int64_t window, int64_t hop) {
  KernelBuilder b({2}, {frames, window});
  b.stage({1, 2});
  b.store(b.at(b.operand(), {(frames * hop) + window, hop, 1}), b.input({frames * window, window, 1}),
          /*accumulate=*/true);
  return b.finish("overlapAdd_" + std::to_string(frames));
}

/// Each group has indices of its own, and the table starts with values in it.
KernelCase groupedScatterCase(int64_t picks, int64_t rows, int64_t width, ElementType type) {
  KernelBuilder b({3, width}, {picks});
  b.stage(2);
  int row = b.load(b.at(b.indexOperand(-1, rows), {picks, 0, 1}));
  b.store(b.at(b.operand(type), {rows * width, 1}, 0, {{row, rows, width}}),
          b.input({picks * width, 1, width}, type), /*accumulate=*/true);
  return b.finish("groupedScatter_" + std::to_string(picks) + "_" + std::to_string(rows));
}

/// Adds to what it loads.
KernelCase doublingCase() {
  KernelBuilder b({5}, {90});
  plan::Access element = b.at(b.operand(), {90, 1});
  b.stage(1);
  b.store(element, b.load(element), /*accumulate=*/true);
  return b.finish("doubling");
}

/// Two transposed loads of different types, one of them padded, beside a straight one.
KernelCase mixedTransposeCase(int64_t rows, int64_t columns) {
  KernelBuilder b({2, rows, columns}, {});
  b.stage();
  int padded =
      b.load(b.at(b.operand(F64), {rows * columns, 0, rows}, 0, {{b.index({0, 1}, -3), rows - 5, 1}}));
  int chosen = b.apply(Select, {b.input({rows * columns, 1, rows}, Bool), b.cast(padded, F32),
                                b.input({rows * columns, columns, 1})});
  b.output({rows * columns, columns, 1}, chosen);
  return b.finish("mixedTranspose_" + std::to_string(rows));
}

/// Indices that are too large for an `int`, or that wrap around, beside ones that are not.
KernelCase largeIndexCase() {
  KernelBuilder b({3, 1000}, {});
  b.stage();
  int small = b.index({1000, -1}, 7);
  for (int large : {b.index({1, 1 << 30}), b.index({INT64_MAX, 3}, INT64_MIN),
                    b.apply(Mul, {small, b.apply(Mul, {small, small})})})
    for (ScalarOp op : {Add, Mul, Div, Rem, Max, Min, And, Xor, ShiftRight}) {
      b.output({1000, 1}, b.apply(op, {large, b.integer(37)}));
      b.output({1000, 1}, b.apply(op, {small, large}));
    }
  return b.finish("largeIndex");
}

} // namespace

KernelCase stagedConcatCase(int64_t rows, const Numbers &widths, bool transposes) {
  KernelBuilder b({rows}, widths);
  int out = b.operand();
  int64_t start = 0;
  for (auto [part, width] : llvm::enumerate(widths)) {
    Numbers strides(part + 2);
    strides.back() = transposes ? rows : 1;
    strides[0] = transposes ? 1 : width;
    b.stage(static_cast<int>(part) + 1);
    int x = b.input(strides);
    strides.back() = 1;
    strides[0] = std::reduce(widths.begin(), widths.end());
    b.store(b.at(out, strides, start), x);
    start += width;
  }
  return b.finish("stagedConcat_" + std::to_string(start));
}

KernelCase logSumExpCase(const Logits &logits) {
  KernelBuilder b({logits.rows}, {logits.classes});
  int x = b.cast(b.input(logits.strides, logits.type), F32);
  b.stage(1);
  int highest = b.reduce(ReduceKind::Max, x);
  int best = b.reduce(ReduceKind::ArgMax, x);
  b.stage(1);
  int total = b.reduce(ReduceKind::Sum, b.apply(Exp, b.apply(Sub, {x, highest})));
  b.stage();
  b.output({1}, b.apply(Add, {b.apply(Log, total), highest}));
  b.output({1}, best);
  return b.finish("logSumExp_" + std::to_string(logits.classes), 2e-6);
}

KernelCase logitsGradientCase(const Logits &logits) {
  KernelBuilder b({logits.rows, logits.classes}, {});
  b.stage();
  // Where the classes are innermost, the last row was cut off before the loss, and is padded back.
  plan::CheckedIndex row{b.index({1}), logits.rows - (logits.strides[1] == 1 ? 1 : 0), logits.strides[0]};
  int x = b.cast(b.load(b.at(b.operand(logits.type), {0, logits.strides[1]}, 0, row)), F32);
  int label = b.load(b.at(b.indexOperand(-1, 9), {1}));
  int isLabel = b.cast(b.apply(Equal, {label, b.index({0, 1})}), F32);
  int probability = b.apply(Exp, b.apply(Sub, {x, b.input({1})}));
  b.output(logits.strides, b.cast(b.apply(Sub, {probability, isLabel}), logits.type));
  return b.finish("logitsGradient_" + std::to_string(logits.classes), logits.type == F32 ? 2e-6 : 0x1p-7);
}

KernelCase halfBiasGradientCase(int64_t rows, int64_t columns) {
  KernelBuilder b({columns}, {rows});
  b.stage(1);
  int gradient =
      b.apply(Select, {b.input({1, columns}, Bool), b.cast(b.input({1, columns}, BF16), F32), b.real(0)});
  b.output({1, columns}, b.cast(gradient, BF16));
  int sum = b.reduce(ReduceKind::Sum, gradient);
  b.stage();
  b.output({1}, sum);
  return b.finish("halfBiasGradient_" + std::to_string(rows));
}

KernelCase hugeCopyCase() {
  KernelBuilder b({5, int64_t{1} << 30}, {});
  b.stage();
  b.output({int64_t{1} << 30, 1}, b.input({0, 1}));
  return b.finish("hugeCopy");
}

std::vector<KernelCase> gpuCases() {
  std::vector<KernelCase> cases = {stagedConcatCase(70, {32, 64, 4}),
                                   stagedConcatCase(3, {5, 1, 700}),
                                   stagedConcatCase(40, Numbers(14, 33), /*transposes=*/true),
                                   overwriteCase(9, 600, true),
                                   overwriteCase(9, 40, true),
                                   overwriteCase(9, 600, false),
                                   inPlaceCentringCase(5, 768),
                                   inPlaceCentringCase(2, 70000),
                                   overlapAddCase(40, 16, 4),
                                   overlapAddCase(3, 4, 2),
                                   groupedScatterCase(900, 3, 8, F64),
                                   groupedScatterCase(300, 200, 132, F32),
                                   groupedScatterCase(5000, 7, 1, F32),
                                   doublingCase(),
                                   mixedTransposeCase(45, 70),
                                   mixedTransposeCase(100, 9),
                                   largeIndexCase(),
                                   scatterAddCase(1024, 512, 256),
                                   scatterAddCase(600, 2, 64),
                                   softmaxCase(12, 768, 1),
                                   softmaxCase(3, 4100, 1),
                                   softmaxCase(2, 8, 512),
                                   crossEntropyCase(5, 5003),
                                   sumOfSquaresCase(200000)};
  for (Images images : {Images{2, 64, 14}, Images{2, 24, 8, false}, Images{3, 32, 24}})
    for (auto *make : {biasReluCase, transposeCase, padCase, batchNormStatisticsCase, batchNormApplyCase,
                       biasGradientCase, instanceNormCase, resizeCase})
      cases.push_back(make(images));
  cases.push_back(maxPoolCase({2, 16, 18}, {3, 2, 1}));
  cases.push_back(maxPoolGradientCase({2, 16, 18}, {3, 2, 1}));
  for (ElementType type : {F32, BF16})
    for (const Logits &logits :
         {Logits{9, 4099, {4099, 1}, type}, Logits{5, 4101, {4104, 1}, type}, Logits{16, 200, {1, 16}, type}})
      for (auto *make : {logSumExpCase, logitsGradientCase})
        cases.push_back(make(logits));
  cases.push_back(halfBiasGradientCase(70, 64));
  std::vector<Scalar> ties = {Scalar::fromReal(F32, -1), Scalar::fromReal(F32, 1)};
  cases.push_back(reductionsCase(1, 3000, 8, ties));
  cases.push_back(reductionsCase(2, 80000, 1, ties));
  return cases;
}

std::string joinSources(llvm::ArrayRef<cuda::EmittedKernel> kernels) {
  std::string source = cuda::kernelPreamble().str();
  llvm::StringSet<> names;
  for (const cuda::EmittedKernel &kernel : kernels)
    if (names.insert(kernel.name).second)
      source += kernel.source;
  return source;
}

} // namespace allot::test
