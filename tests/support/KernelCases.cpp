#include "tests/support/KernelCases.h"

#include "codegen/kernel/KernelVariants.h"
#include "tests/support/KernelPatterns.h"

#include <limits>

namespace allot::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

std::vector<Scalar> scalars(ElementType type, llvm::ArrayRef<double> values) {
  std::vector<Scalar> result;
  for (double value : values)
    result.push_back(Scalar::fromReal(type, value));
  return result;
}

std::vector<Scalar> awkwardValues(ElementType type) {
  if (isFloat(type))
    return scalars(type, {0, 1, -1, 0.5, 2.5, -3.5, 7.25, 300, -200, 3e9, -1e19, 1e-40, infinity, -infinity,
                          notANumber});
  return scalars(type, {0, 1, -1, 2, -7, 33, 64, 200, 5e9, infinity, -infinity});
}

bool canCast(ElementType from, ElementType to) {
  using enum ElementType;
  if (from == F16 || to == F16)
    return to == F32;
  return (from != BF16 && to != BF16) || from == F32 || to == F32;
}

/// Ties of both kinds, the largest float, which rounds to infinity, and a transpose between the two widths.
KernelCase roundingCase(int64_t rows, int64_t columns) {
  using enum ElementType;
  KernelBuilder b({rows, columns}, {});
  b.stage();
  int wide = b.operand(
      F32, scalars(F32, {1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x1p-8 - 0x1p-20, 0.1, 0x1.fffffep127, notANumber}));
  int half = b.cast(b.load(b.at(wide, {columns, 1})), BF16);
  b.output({columns, 1}, half);
  b.output({1, rows}, b.apply(ScalarOp::Select,
                              {b.input({1, rows}, Bool), b.input({1, rows}, BF16), b.real(-2.5, BF16)}));
  b.output({columns, 1}, b.apply(ScalarOp::Sub, {b.cast(half, F32), b.cast(b.input({1, rows}, BF16), F32)}));
  return b.finish("rounding_" + std::to_string(rows));
}

/// Subnormals, the ends of the normal range, and what is not finite.
KernelCase halfWeightsCase(int64_t count) {
  using enum ElementType;
  KernelBuilder b({count}, {});
  b.stage();
  int weights = b.operand(
      F16, scalars(F16, {0, 0x1p-24, -0x3ffp-24, 0x1p-14, 0.1, -65504, infinity, -infinity, notANumber}));
  b.output({1}, b.cast(b.load(b.at(weights, {1})), F32));
  return b.finish("halfWeights_" + std::to_string(count));
}

void addImageCases(std::vector<KernelCase> &cases, Images images) {
  for (auto *make : {biasReluCase, transposeCase, padCase, batchNormStatisticsCase, batchNormApplyCase,
                     biasGradientCase, instanceNormCase, resizeCase})
    cases.push_back(make(images));
  cases.push_back(concatCase(images, images.channels / 3));
  for (Window window : {Window{2, 2, 0}, Window{3, 2, 1}}) {
    cases.push_back(maxPoolCase(images, window));
    cases.push_back(maxPoolGradientCase(images, window));
  }
}

void addReductionCases(std::vector<KernelCase> &cases) {
  using enum ElementType;
  std::vector<double> rareNan(200, 1);
  rareNan[0] = notANumber;
  rareNan[1] = -1;
  cases.push_back(reductionsCase(9, 131, 1, scalars(F32, rareNan)));
  cases.push_back(reductionsCase(2, 131, 21, scalars(F32, rareNan)));
  cases.push_back(reductionsCase(40, 3, 1, scalars(F32, {-infinity, -infinity, infinity, 2})));
  cases.push_back(reductionsCase(3, 37, 1, scalars(F32, {-infinity})));
  cases.push_back(reductionsCase(3, 0, 5, scalars(F32, {1})));
  cases.push_back(reductionsCase(3, 1, 5, scalars(F64, {1, notANumber})));
  cases.push_back(reductionsCase(1, 30011, 1, scalars(F64, {-1, 1, 1})));
  cases.push_back(reductionsCase(1, 10007, 3, scalars(I32, {-3, 1, 7, 9})));
  cases.push_back(reductionsCase(5, 19, 1, awkwardValues(I64)));
  cases.push_back(reductionsCase(2, 7, 19, scalars(U8, {1, 3, 129, 255})));
}

} // namespace

std::vector<KernelCase> patternCases() {
  std::vector<KernelCase> cases;
  for (Images images : {Images{2, 3, 19, true}, Images{2, 3, 19, false}, Images{3, 37, 9, true},
                        Images{1, 18, 12, false}, Images{0, 8, 4, true}})
    addImageCases(cases, images);
  for (Images images : {Images{3, 40, 23, true}, Images{5, 3, 67, true}, Images{7, 2, 71, false}})
    for (auto *make :
         {biasReluCase, transposeCase, batchNormStatisticsCase, biasGradientCase, instanceNormCase})
      cases.push_back(make(images));
  for (int64_t count : {0, 1, 13, 70001})
    for (auto *make : {geluCase, adamCase, dropoutCase, sumOfSquaresCase})
      cases.push_back(make(count));
  for (Numbers sizes : {Numbers{33, 10, 1}, Numbers{7, 1001, 1}, Numbers{2, 21, 50}, Numbers{2, 100, 35},
                        Numbers{1, 20001, 1}})
    cases.push_back(softmaxCase(sizes[0], sizes[1], sizes[2]));
  for (int64_t classes : {2, 10, 1000})
    cases.push_back(crossEntropyCase(19, classes));
  for (Numbers sizes :
       {Numbers{50, 7, 1}, Numbers{0, 5, 3}, Numbers{5, 0, 3}, Numbers{20, 9, 37}, Numbers{700, 50, 70}})
    for (auto *make : {gatherCase, scatterAddCase})
      cases.push_back(make(sizes[0], sizes[1], sizes[2]));
  addReductionCases(cases);
  cases.push_back(halfWeightsCase(2050));
  cases.push_back(roundingCase(3, 5));
  cases.push_back(roundingCase(72, 68));
  // Large enough for an emitter to unroll further and to prefetch.
  cases.push_back(geluCase(270001));
  cases.push_back(softmaxCase(3, 90001, 1));
  cases.push_back(batchNormStatisticsCase({2, 70, 45}));
  cases.push_back(biasGradientCase({2, 70, 45}));
  return cases;
}

std::vector<KernelCase> generalized(std::vector<KernelCase> cases, int64_t alignment) {
  for (KernelCase &each : cases)
    each.symbolic = plan::generalize(each.kernel, alignment, each.symbolValues);
  return cases;
}

std::vector<KernelCase> scalarOpCases(int64_t count) {
  std::vector<KernelCase> cases;
  for (int typeNumber = 0; typeNumber < elementTypeCount; ++typeNumber) {
    auto type = static_cast<ElementType>(typeNumber);
    KernelBuilder b({count}, {});
    b.stage();
    int x = b.load(b.at(b.operand(type, awkwardValues(type)), {1}));
    int y = b.load(b.at(b.operand(type, awkwardValues(type)), {1}));
    for (int opNumber = 0; opNumber < static_cast<int>(ScalarOp::Select); ++opNumber)
      if (auto op = static_cast<ScalarOp>(opNumber); accepts(op, type))
        b.output({1}, arityOf(op) == 1 ? b.apply(op, x) : b.apply(op, {x, y}));
    for (ScalarOp op : {ScalarOp::Div, ScalarOp::Pow, ScalarOp::Max})
      for (double right : {-1, 0, 1, 2, 3})
        if (accepts(op, type))
          b.output({1}, b.apply(op, {x, b.real(right, type)}));
    b.output({1}, b.apply(ScalarOp::Select, {b.input({1}, ElementType::Bool), x, y}));
    for (int target = 0; target < elementTypeCount; ++target)
      if (auto to = static_cast<ElementType>(target); canCast(type, to))
        b.output({1}, b.cast(x, to));
    cases.push_back(b.finish("scalarOps_" + nameOf(type).str() + "_" + std::to_string(count),
                             type == ElementType::F32 ? 4e-7 : 1e-15));
  }
  return cases;
}

} // namespace allot::test
