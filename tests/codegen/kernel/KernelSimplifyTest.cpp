#include "codegen/kernel/KernelSimplify.h"

#include "codegen/kernel/KernelKey.h"
#include "tests/support/KernelCases.h"
#include "tests/support/KernelInterpreter.h"
#include "tests/support/KernelOperands.h"
#include "tests/support/KernelPatterns.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::test {
namespace {

using plan::Instruction;
using plan::simplifyKernel;
using plan::Sizes;

size_t checkCount(const plan::Kernel &kernel) {
  size_t count = 0;
  for (const Instruction &instruction : kernel.instructions)
    count += instruction.access.checked.size();
  return count;
}

TEST(KernelSimplify, MergesLoopsThatEveryAccessWalksAsOne) {
  EXPECT_EQ(simplifyKernel(biasReluCase({2, 8, 5, true}).kernel).loops, (Sizes{8, 50}));
  EXPECT_EQ(simplifyKernel(biasReluCase({2, 8, 5, false}).kernel).loops, (Sizes{2, 8, 25}));
  EXPECT_EQ(simplifyKernel(biasReluCase({1, 8, 1, false}).kernel).loops, Sizes{8});
  EXPECT_EQ(simplifyKernel(batchNormStatisticsCase({2, 8, 5, true}).kernel).loops, (Sizes{8, 50}));
}

TEST(KernelSimplify, KeepsTheOrderOfPositions) {
  auto loopsAfter = [](ReduceKind kind, const Numbers &strides) {
    KernelBuilder b({}, {3, 4});
    b.stage({0, 1});
    int result = b.reduce(kind, b.input(strides));
    b.stage();
    b.output({}, result);
    return simplifyKernel(b.finish("reduce").kernel).loops;
  };
  EXPECT_EQ(loopsAfter(ReduceKind::ArgMax, {4, 1}), Sizes{12});
  EXPECT_EQ(loopsAfter(ReduceKind::Max, {1, 3}), Sizes{12});
  EXPECT_EQ(loopsAfter(ReduceKind::ArgMax, {1, 3}), (Sizes{3, 4}));
}

TEST(KernelSimplify, DropsOnlyTheChecksThatCannotFail) {
  plan::Kernel unpadded = simplifyKernel(maxPoolCase({2, 8, 6}, {2, 2, 0}).kernel);
  EXPECT_EQ(checkCount(unpadded), 0U);
  EXPECT_TRUE(llvm::none_of(unpadded.instructions,
                            [](const Instruction &each) { return each.op == ScalarOp::Select; }));
  EXPECT_EQ(checkCount(simplifyKernel(maxPoolCase({2, 8, 6}, {3, 2, 1}).kernel)), 2U);
}

TEST(KernelSimplify, FoldsConstantsAndDropsWhatIsUnusedOrRepeated) {
  KernelBuilder b({5}, {7});
  b.stage(1);
  b.reduce(ReduceKind::Sum, b.input({7, 1}));
  b.stage();
  plan::Access x = b.at(b.operand(), {1});
  b.output({1}, b.apply(ScalarOp::Mul, {b.apply(ScalarOp::Add, {b.load(x), b.load(x)}),
                                        b.apply(ScalarOp::Sqrt, b.real(9))}));
  plan::Kernel kernel = simplifyKernel(b.finish("fold").kernel);
  EXPECT_EQ(kernel.loops, Sizes{5});
  EXPECT_EQ(kernel.stages.size(), 1U);
  ASSERT_EQ(kernel.instructions.size(), 4U);
  EXPECT_EQ(kernel.instructions[2].constant.real, 3);
}

TEST(KernelSimplify, KeepsTheMeaningOfRandomKernels) {
  for (unsigned seed = 1000; seed < 1100; ++seed) {
    KernelCase kernelCase = randomCase(seed);
    KernelOperands expected(kernelCase);
    KernelOperands actual(kernelCase);
    interpretKernel(kernelCase.kernel, expected.addresses());
    interpretKernel(simplifyKernel(kernelCase.kernel), actual.addresses());
    EXPECT_TRUE(actual.match(expected));
  }
}

TEST(KernelSimplify, MergesLoopsAndDropsChecksAtSizesThatVary) {
  plan::Size rows = plan::kernelSymbol(0) + 5, length = plan::kernelSymbol(1) + 17;
  auto shiftedCopy = [&](int64_t shift) {
    KernelBuilder b({rows, length, 8}, {});
    b.stage();
    b.output({length * 8, 8, 1},
             b.load(b.at(b.operand(), {length * 8, 0, 1}, 0, {{b.index({0, 1}, shift), length, 8}})));
    return simplifyKernel({b.finish("copy").kernel, {11, 47}});
  };
  EXPECT_EQ(shiftedCopy(0).loops, Sizes{rows * length * 8});
  EXPECT_EQ(checkCount(shiftedCopy(0)), 0U);
  EXPECT_EQ(checkCount(shiftedCopy(1)), 1U);
}

TEST(KernelKey, IgnoresBuffersAndNothingElse) {
  plan::Kernel kernel = scatterAddCase(4, 5, 6).kernel;
  auto changesKey = [&](auto change) {
    plan::Kernel changed = kernel;
    change(changed);
    return plan::keyOf(changed) != plan::keyOf(kernel);
  };
  EXPECT_FALSE(changesKey([](plan::Kernel &k) { k.operands[0].buffer = {plan::Space::Store, 9}; }));
  EXPECT_TRUE(changesKey([](plan::Kernel &k) { k.instructions[0].constant.real = -0.0; }));
  EXPECT_TRUE(changesKey([](plan::Kernel &k) { k.stages[1].stores[0].accumulate = false; }));
  EXPECT_TRUE(changesKey([](plan::Kernel &k) { k.stages[1].stores[0].access.checked[0].extent = 4; }));
  EXPECT_TRUE(changesKey([](plan::Kernel &k) { k.loops[2] = 3; }));
}

} // namespace
} // namespace allot::test
