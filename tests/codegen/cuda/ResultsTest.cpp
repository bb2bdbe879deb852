#include "tests/codegen/cuda/Cases.h"
#include "tests/cuda_double/device/HostKernels.h"
#include "tests/support/KernelCases.h"
#include "tests/support/KernelInterpreter.h"
#include "tests/support/KernelOperands.h"

#include <llvm/Support/MathExtras.h>
#include <llvm/Support/Process.h>

namespace allot::test {
namespace {

std::unique_ptr<HostKernels> compile(llvm::ArrayRef<cuda::EmittedKernel> kernels) {
  std::string log;
  std::unique_ptr<HostKernels> compiled = HostKernels::compile(joinSources(kernels), log);
  EXPECT_TRUE(compiled) << log.substr(0, 4000);
  return compiled;
}

/// Scratch starts as NaN.
void launchAll(const HostKernels &compiled, const cuda::EmittedKernel &emitted, std::vector<void *> bases,
               uint64_t seed, llvm::ArrayRef<int64_t> symbolValues = {}) {
  GuardedBuffer scratch(emitted.scratchBytes, /*protectEnd=*/true);
  llvm::fill(scratch.bytes(), '\xff');
  bases.push_back(scratch.bytes().data());
  for (const cuda::KernelLaunch &launch : emitted.launches) {
    cuda::LaunchArguments arguments(launch, bases, symbolValues);
    EXPECT_EQ(compiled.find(launch.entry)
                  ->launch({arguments.blockCount, 1, 1}, {arguments.blockThreads, 1, 1}, arguments.pointers(),
                           seed++),
              "");
  }
  EXPECT_TRUE(scratch.guardsAreIntact());
}

/// Runs on copies of `operands` that are aligned for vectors, and end within 16 bytes of a protected page.
void launchAtPageEnds(const HostKernels &compiled, const cuda::EmittedKernel &emitted,
                      const KernelOperands &operands, llvm::ArrayRef<int64_t> symbolValues) {
  std::vector<GuardedBuffer> copies;
  std::vector<void *> bases;
  for (int operand = 0; operand < std::ssize(operands.addresses()); ++operand) {
    copies.emplace_back(llvm::alignTo(operands.bytes(operand).size(), 16), /*protectEnd=*/true);
    bases.push_back(copies.back().bytes().data());
    llvm::copy(operands.bytes(operand), copies.back().bytes().begin());
  }
  launchAll(compiled, emitted, bases, 100, symbolValues);
  for (int operand = 0; operand < std::ssize(copies); ++operand)
    llvm::copy(copies[operand].bytes().take_front(operands.bytes(operand).size()),
               operands.bytes(operand).begin());
}

/// Also checks that the order in which blocks and threads run changes no bit.
void expectMatchesInterpreter(llvm::ArrayRef<KernelCase> cases, int multiprocessorCount) {
  std::vector<cuda::EmittedKernel> kernels;
  for (const KernelCase &kernelCase : cases)
    kernels.push_back(llvm::cantFail(cuda::emitKernel(kernelCase.toEmit(), multiprocessorCount)));
  std::unique_ptr<HostKernels> compiled = compile(kernels);
  ASSERT_TRUE(compiled);
  for (auto [kernelCase, emitted] : llvm::zip_equal(cases, kernels)) {
    SCOPED_TRACE(kernelCase.name);
    KernelOperands expected(kernelCase);
    interpretKernel(kernelCase.kernel, expected.addresses());
    KernelOperands first(kernelCase, /*protectEnds=*/false);
    KernelOperands second(kernelCase);
    launchAll(*compiled, emitted, first.addresses(), 0, kernelCase.symbolValues);
    launchAtPageEnds(*compiled, emitted, second, kernelCase.symbolValues);
    EXPECT_TRUE(first.match(expected)) << emitted.source;
    for (int operand = 0; operand < std::ssize(kernelCase.contents); ++operand)
      EXPECT_TRUE(first.bytes(operand) == second.bytes(operand)) << "operand " << operand;
  }
}

TEST(CudaEmitter, RunsEveryPattern) { expectMatchesInterpreter(patternCases(), manyMultiprocessors); }

// On one multiprocessor, small kernels take the shapes that large ones take on a real GPU.
TEST(CudaEmitter, RunsEveryShape) {
  for (int multiprocessorCount : {1, manyMultiprocessors})
    expectMatchesInterpreter(gpuCases(), multiprocessorCount);
}

TEST(CudaEmitter, RunsEveryScalarOp) {
  for (int64_t count : {1, 2051})
    expectMatchesInterpreter(scalarOpCases(count), 1);
}

/// Set ALLOT_RANDOM_KERNELS for a longer search.
TEST(CudaEmitter, RunsRandomKernels) {
  unsigned count = std::stoul(llvm::sys::Process::GetEnv("ALLOT_RANDOM_KERNELS").value_or("200"));
  for (unsigned first = 0; first < count; first += 100) {
    std::vector<KernelCase> cases;
    for (unsigned seed = first; seed < std::min(first + 100, count); ++seed)
      cases.push_back(randomCase(seed));
    expectMatchesInterpreter(cases, first % 200 == 0 ? manyMultiprocessors : 1);
  }
}

TEST(CudaEmitter, RunsEveryShapeWithItsSizesAsArguments) {
  expectMatchesInterpreter(generalized(gpuCases(), cuda::maxVectorWidth), 1);
  expectMatchesInterpreter(generalized(patternCases(), cuda::maxVectorWidth), manyMultiprocessors);
}

TEST(CudaEmitter, RunsRandomKernelsAtSizesThatVary) {
  unsigned count = std::stoul(llvm::sys::Process::GetEnv("ALLOT_RANDOM_KERNELS").value_or("100"));
  for (unsigned first = 0; first < count; first += 50) {
    std::vector<KernelCase> cases;
    for (unsigned seed = first; seed < std::min(first + 50, count); ++seed)
      llvm::append_range(cases, varyingRandomCases(seed, cuda::maxVectorWidth));
    expectMatchesInterpreter(cases, first % 100 == 0 ? manyMultiprocessors : 1);
  }
}

void runAlone(const KernelCase &kernelCase, int multiprocessorCount, std::vector<void *> bases) {
  cuda::EmittedKernel emitted = llvm::cantFail(cuda::emitKernel(kernelCase.kernel, multiprocessorCount));
  if (std::unique_ptr<HostKernels> compiled = compile(emitted))
    launchAll(*compiled, emitted, std::move(bases), 0);
}

// Equal terms are the worst case: their rounding errors do not cancel.
TEST(CudaEmitter, KeepsLongSumsAccurate) {
  for (int64_t columns : {1, 20})
    for (int multiprocessorCount : {1, manyMultiprocessors}) {
      int64_t rows = 2000000 / columns;
      KernelBuilder b({columns}, {rows});
      b.stage(1);
      int sum = b.reduce(ReduceKind::Sum, b.input({1, columns}));
      b.stage();
      b.output({1}, sum);
      std::vector<float> terms(rows * columns, 0.1F);
      std::vector<float> sums(columns);
      runAlone(b.finish("sum"), multiprocessorCount, {terms.data(), sums.data()});
      EXPECT_NEAR(sums.back() / static_cast<double>(rows), 0.1, 2e-7);
    }
}

// Only the pages that the kernel touches take memory.
TEST(CudaEmitter, ReachesPastFourBillionElements) {
  constexpr int64_t pitch = int64_t{1} << 30;
  KernelBuilder b({5}, {1024});
  b.stage(1);
  int table = b.operand(ElementType::U8);
  int x = b.load(b.at(table, {pitch, 1}));
  int reversed =
      b.load(b.at(table, {0, 1}, 0, {{b.apply(ScalarOp::Rem, {b.index({-1}, 9), b.integer(5)}), 5, pitch}}));
  int highest =
      b.reduce(ReduceKind::Max,
               b.apply(ScalarOp::Add, {x, b.apply(ScalarOp::Mul, {reversed, b.real(10, ElementType::U8)})}));
  b.stage();
  b.output({1}, highest);

  using llvm::sys::Memory;
  std::error_code failure;
  llvm::sys::OwningMemoryBlock block(Memory::allocateMappedMemory((4 * pitch) + 1024, nullptr, 0, failure));
  ASSERT_FALSE(failure);
  for (int row = 0; row < 5; ++row) {
    char *start = static_cast<char *>(block.base()) + (row * pitch);
    ASSERT_FALSE(Memory::protectMappedMemory({start, 1024}, Memory::MF_READ | Memory::MF_WRITE));
    start[777] = static_cast<char>(row + 1);
  }
  std::array<uint8_t, 5> results = {};
  runAlone(b.finish("far"), 1, {block.base(), results.data()});
  EXPECT_EQ(results, (std::array<uint8_t, 5>{51, 42, 33, 24, 15}));
}

} // namespace
} // namespace allot::test
