#include "tests/codegen/cpu/RunKernel.h"
#include "tests/support/KernelCases.h"
#include "tests/support/KernelInterpreter.h"
#include "tests/support/KernelPatterns.h"

#include <llvm/Support/CommandLine.h>
#include <llvm/Support/Process.h>

#include <bit>
#include <cmath>

namespace allot::test {
namespace {

/// LLVM checks its machine code after each pass, and aborts on faults that the test data may not show.
class MachineVerifier final : public testing::Environment {
  void SetUp() override {
    std::array arguments = {"emitter_test", "-verify-machineinstrs"};
    llvm::cl::ParseCommandLineOptions(arguments.size(), arguments.data());
  }
};
const testing::Environment *const machineVerifier = testing::AddGlobalTestEnvironment(new MachineVerifier);

/// Also checks that the order in which threads run changes no bit.
void expectMatchesInterpreter(cpu::KernelCompiler &compiler, const KernelCase &kernelCase,
                              llvm::ArrayRef<int> threadCounts) {
  KernelOperands expected(kernelCase);
  interpretKernel(kernelCase.kernel, expected.addresses());
  for (int threadCount : threadCounts) {
    llvm::Expected<cpu::CompiledKernel> compiled = compiler.compile(kernelCase.toEmit(), threadCount);
    ASSERT_TRUE(static_cast<bool>(compiled)) << kernelCase.name << ": " << toString(compiled.takeError());
    EXPECT_LE(compiled->threadCount, threadCount);
    KernelOperands forwards(kernelCase, /*protectEnds=*/true);
    KernelOperands backwards(kernelCase, /*protectEnds=*/false);
    runKernel(*compiled, forwards, kernelCase.symbolValues);
    runKernel(*compiled, backwards, kernelCase.symbolValues, /*backwards=*/true);
    EXPECT_TRUE(forwards.match(expected)) << threadCount << " threads";
    EXPECT_TRUE(backwards.match(expected)) << threadCount << " threads";
    for (int operand = 0; operand < std::ssize(kernelCase.contents); ++operand)
      EXPECT_TRUE(forwards.bytes(operand) == backwards.bytes(operand)) << kernelCase.name;
    if (compiled->threadCount == 1)
      break;
  }
}

TEST(Emitter, RunsEveryPattern) {
  auto compiler = makeCompiler();
  for (const KernelCase &kernelCase : patternCases())
    expectMatchesInterpreter(*compiler, kernelCase, {3, 1});
}

TEST(Emitter, RunsEveryScalarOp) {
  auto compiler = makeCompiler();
  for (int64_t count : {1, 2003})
    for (const KernelCase &kernelCase : scalarOpCases(count))
      expectMatchesInterpreter(*compiler, kernelCase, 1);
}

/// Set ALLOT_RANDOM_KERNELS for a longer search.
TEST(Emitter, RunsRandomKernelsAtEveryVectorWidth) {
  std::array compilers = {makeCompiler("", 16), makeCompiler("", 32), makeCompiler("", 64)};
  unsigned count = std::stoul(llvm::sys::Process::GetEnv("ALLOT_RANDOM_KERNELS").value_or("150"));
  for (unsigned seed = 0; seed < count; ++seed)
    expectMatchesInterpreter(*compilers[seed % 3], randomCase(seed), static_cast<int>(1 + (seed / 3 % 3)));
}

TEST(Emitter, RunsEveryPatternWithItsSizesAsArguments) {
  auto compiler = makeCompiler();
  for (const KernelCase &kernelCase : generalized(patternCases(), 1))
    expectMatchesInterpreter(*compiler, kernelCase, 3);
}

TEST(Emitter, RunsRandomKernelsAtSizesThatVary) {
  std::array compilers = {makeCompiler("", 16), makeCompiler("", 32), makeCompiler("", 64)};
  unsigned count = std::stoul(llvm::sys::Process::GetEnv("ALLOT_RANDOM_KERNELS").value_or("100"));
  for (unsigned seed = 0; seed < count; ++seed)
    for (const KernelCase &kernelCase : varyingRandomCases(seed, 1))
      expectMatchesInterpreter(*compilers[seed % 3], kernelCase, static_cast<int>(1 + (seed / 3 % 3)));
}

// The schedule is made for 4,096 rows, which have a piece for each thread.
TEST(Emitter, LeavesThreadsIdleWhereALoopIsShort) {
  auto compiler = makeCompiler();
  auto sumOfRows = [](const plan::Size &rows) {
    KernelBuilder b({200}, {rows});
    b.stage(1);
    int sum = b.reduce(ReduceKind::Sum, b.input({1, 200}));
    b.stage();
    b.output({1}, sum);
    return b.finish("sum");
  };
  for (int64_t rows : {1, 8, 9, 30, 4096}) {
    KernelCase kernelCase = sumOfRows(rows);
    kernelCase.symbolic = {sumOfRows(plan::kernelSymbol(0) + 1).kernel, {4095}};
    kernelCase.symbolValues = {rows - 1};
    EXPECT_EQ(llvm::cantFail(compiler->compile(kernelCase.toEmit(), 8)).threadCount, 8);
    expectMatchesInterpreter(*compiler, kernelCase, 8);
  }
}

TEST(Emitter, SharesLargeKernelsAndNotSmallOnes) {
  auto compiler = makeCompiler();
  auto threadsOf = [&](const KernelCase &kernelCase) {
    return llvm::cantFail(compiler->compile(kernelCase.kernel, 4)).threadCount;
  };
  EXPECT_EQ(threadsOf(adamCase(100)), 1);
  EXPECT_EQ(threadsOf(adamCase(1000000)), 4);
  EXPECT_EQ(threadsOf(sumOfSquaresCase(1000000)), 4);
  EXPECT_EQ(threadsOf(batchNormStatisticsCase({8, 3, 224})), 4);
  EXPECT_EQ(threadsOf(maxPoolCase({1, 64, 112}, {3, 2, 1})), 4);
  EXPECT_EQ(llvm::cantFail(compiler->compile(adamCase(0).kernel, 4)).phaseCount, 0);
}

// Equal terms are the worst case: their rounding errors do not cancel.
TEST(Emitter, KeepsLongSumsAccurate) {
  auto compiler = makeCompiler();
  for (int64_t columns : {1, 3, 20})
    for (int threadCount : {1, 2}) {
      int64_t rows = 4000000 / columns;
      KernelBuilder b({columns}, {rows});
      b.stage(1);
      int sum = b.reduce(
          ReduceKind::Sum,
          b.load(b.at(b.operand(ElementType::F32, {Scalar::fromReal(ElementType::F32, 0.1)}), {1, columns})));
      b.stage();
      b.output({1}, sum);
      KernelCase kernelCase = b.finish("sum");
      KernelOperands operands(kernelCase);
      runKernel(llvm::cantFail(compiler->compile(kernelCase.kernel, threadCount)), operands);
      EXPECT_NEAR(Scalar::load(ElementType::F32, operands.addresses()[1]).real / static_cast<double>(rows),
                  0.1, 1e-7);
    }
}

/// A spread of all bit patterns, and the neighbours of the places where the approximations change.
std::vector<float> mathInputs() {
  std::vector<float> inputs;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 9973)
    inputs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (float edge : {0.0F, 0x1p-126F, 0x1p-24F, 0.625F, 0.70710678F, 1.0F, 4.0F, 87.33654F, 88.72284F,
                     103.97208F, INFINITY})
    for (uint32_t step = 0; step < 200; ++step)
      for (float sign : {1.0F, -1.0F})
        inputs.push_back(sign * std::bit_cast<float>(std::bit_cast<uint32_t>(edge) + step - 100));
  return inputs;
}

double errorInUlps(float actual, double exact) {
  auto rounded = static_cast<float>(exact);
  if (std::isnan(exact))
    return std::isnan(actual) ? 0 : INFINITY;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(exact))
    return INFINITY;
  if (std::isinf(rounded) || exact == 0)
    return actual == rounded ? 0 : INFINITY;
  return std::fabs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

TEST(Emitter, ApproximatesFunctionsWithinThreeUlps) {
  const std::vector<std::pair<ScalarOp, double (*)(double)>> functions = {
      {ScalarOp::Exp, std::exp},     {ScalarOp::Log, std::log},
      {ScalarOp::Log1p, std::log1p}, {ScalarOp::Tanh, std::tanh},
      {ScalarOp::Erf, std::erf},     {ScalarOp::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }}};
  auto compiler = makeCompiler();
  std::vector<float> inputs = mathInputs();
  std::vector<float> outputs(inputs.size());
  std::array<void *, 2> operands = {inputs.data(), outputs.data()};
  for (auto [op, exact] : functions) {
    KernelBuilder b({std::ssize(inputs)}, {});
    b.stage();
    b.output({1}, b.apply(op, b.input({1})));
    llvm::cantFail(compiler->compile(b.finish("math").kernel, 1))
        .entry(operands.data(), nullptr, 0, 0, nullptr);
    std::pair<double, float> worst;
    for (auto [input, output] : llvm::zip_equal(inputs, outputs))
      if (double error = errorInUlps(output, exact(input)); error > worst.first)
        worst = {error, input};
    EXPECT_LE(worst.first, 3) << nameOf(op).str() << " of " << worst.second;
    RecordProperty(nameOf(op).str(), std::to_string(worst.first));
  }
}

} // namespace
} // namespace allot::test
