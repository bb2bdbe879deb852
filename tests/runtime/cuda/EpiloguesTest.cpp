// GELU and the bias's gradient in cuBLASLt's epilogues or in our kernels, and the timing that chooses.
#include "tests/runtime/CastStep.h"
#include "tests/runtime/cuda/OnTheDouble.h"

#include <cmath>

namespace allot::test {
namespace {

using namespace plan;
using enum ElementType;
using testing::HasSubstr;

const DeviceGroup first = DeviceGroup::single(0);

double gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

/// One bf16 matmul of small multiples of 1/4, whose products and sums are exact.
class MatmulProgram {
public:
  MatmulProgram(int64_t count, int64_t rows, int64_t depth, int64_t width) {
    builder.plan.precision = Precision::Bf16;
    builder.beginProgram("call");
    call = {input("lhs", {count, rows, depth}), input("rhs", {count, depth, width}),
            output("result", {count, rows, width})};
  }

  View input(const std::string &name, const Shape &shape) {
    std::vector<double> &values = given[name] = valuesOf(randomTensor(shape, given.size()));
    for (double &value : values)
      value /= 4;
    inputs[name] = tensorOf(shape, values);
    Distributed tensor = builder.input(name, {.extents = Sizes(shape.begin(), shape.end()), .group = first});
    return builder.viewOf(addCast(builder, tensor, BF16));
  }
  View output(const std::string &name, const Shape &shape) {
    Distributed tensor =
        builder.allocate({.extents = Sizes(shape.begin(), shape.end()), .group = first}, BF16);
    results[name] = tensor;
    return builder.viewOf(tensor);
  }

  std::unique_ptr<Session> open() {
    builder.add("call", first, call);
    builder.program().steps.back().scratchBytes = 1 << 20;
    for (const auto &[name, tensor] : results)
      builder.output(name, addCast(builder, tensor, F32));
    return test::open(builder.plan);
  }
  /// Gives the number of kernels that it has besides the casts.
  long run() {
    long before = allotDoubleCalls("cudaLaunchKernel");
    outputs = must(open()->run("call", inputs));
    return allotDoubleCalls("cudaLaunchKernel") - before - std::ssize(inputs) - std::ssize(results);
  }

  double productAt(int64_t index) {
    int64_t rows = call.lhs.extents[1].value(), depth = call.lhs.extents[2].value(),
            width = call.rhs.extents[2].value();
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += given["lhs"][index / width * depth + k] *
             given["rhs"][(index / width / rows * depth + k) * width + index % width];
    return sum;
  }
  void expect(const std::string &name, llvm::function_ref<double(int64_t)> wanted) {
    for (auto [index, value] : llvm::enumerate(valuesOf(outputs.at(name))))
      ASSERT_NEAR(value, wanted(index), 0x1p-8 * std::abs(wanted(index)) + 1e-6) << name << " " << index;
  }

  Matmul call;
  std::map<std::string, std::vector<double>> given;

private:
  PlanBuilder builder{1, 1};
  std::map<std::string, Distributed> results;
  TensorMap inputs, outputs;
};

/// The parameter says whether cuBLASLt has the epilogues.
class Epilogues : public OnTheDouble, public testing::WithParamInterface<bool> {
protected:
  void SetUp() override {
    useEmptyCache();
    allotDoubleInject(GetParam() ? "" : "no-epilogue-algorithms");
  }

  static void run(MatmulProgram &program) { EXPECT_EQ(program.run(), GetParam() ? 0 : 1); }
};

TEST_P(Epilogues, ApplyGeluAndKeepItsArgument) {
  for (bool hasBias : {false, true})
    for (bool keeps : {false, true}) {
      MatmulProgram program(2, 3, 5, 8);
      program.call.gelu = Matmul::Apply;
      if (hasBias)
        program.call.epilogue.bias = program.input("bias", {8});
      if (keeps)
        program.call.preActivation = program.output("argument", {2, 3, 8});
      run(program);
      auto argumentAt = [&](int64_t i) {
        return program.productAt(i) + (hasBias ? program.given["bias"][i % 8] : 0);
      };
      program.expect("result", [&](int64_t i) { return gelu(argumentAt(i)); });
      if (keeps)
        program.expect("argument", argumentAt);
    }
}

TEST_P(Epilogues, MultiplyByGelusSlope) {
  MatmulProgram program(2, 3, 5, 8);
  program.call.gelu = Matmul::Gradient;
  program.call.preActivation = program.input("argument", {2, 3, 8});
  run(program);
  program.expect("result", [&](int64_t i) {
    double x = program.given["argument"][i];
    return program.productAt(i) * (gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6;
  });
}

TEST_P(Epilogues, SumEitherFactor) {
  constexpr int64_t rows = 3, depth = 5, width = 8;
  for (bool isOfLhs : {false, true}) {
    MatmulProgram program(1, rows, depth, width);
    (isOfLhs ? program.call.lhsSums : program.call.rhsSums) =
        program.output("sums", {isOfLhs ? rows : width});
    run(program);
    program.expect("result", [&](int64_t i) { return program.productAt(i); });
    program.expect("sums", [&](int64_t i) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        sum += isOfLhs ? program.given["lhs"][i * depth + k] : program.given["rhs"][k * width + i];
      return sum;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Epilogues, testing::Bool(),
                         [](const auto &info) { return info.param ? "Fused" : "InAKernel"; });

using Algorithms = OnTheDouble;

TEST_F(Algorithms, AreTimedOnceForSizesThatAreNear) {
  useEmptyCache();
  startLog();
  allotDoubleInject("slow-first-algorithm");
  auto timingsFor = [](int64_t rows) {
    Counter timings{"cudaEventElapsedTime"};
    MatmulProgram program(1, rows, 384, 384);
    EXPECT_EQ(messageOf(program.open()->prepare("call", 1)), "");
    return timings();
  };
  EXPECT_EQ(timingsFor(8), 0);
  EXPECT_EQ(timingsFor(384), 2);
  EXPECT_THAT(log(), HasSubstr("bf16[1,384,384] aligned to 16, epilogue 1: cuBLASLt's algorithm 2 of 2, "));
  EXPECT_EQ(timingsFor(376), 0);

  long slowRuns = allotDoubleFired("slow-first-algorithm");
  MatmulProgram(1, 384, 384, 384).run();
  EXPECT_EQ(allotDoubleFired("slow-first-algorithm") - slowRuns, 1)
      << "only its trial takes the first algorithm";
}

} // namespace
} // namespace allot::test
