// Whole models, through the compiler.
#include "codegen/driver/Compile.h"
#include "codegen/memory/Scratch.h"
#include "tests/runtime/cuda/OnTheDouble.h"
#include "tools/selftest/Example.h"

namespace allot::test {
namespace {

class Models : public OnTheDouble {
protected:
  /// Layers with these widths, and the mean square of the last as the loss.
  static selftest::Example perceptron(llvm::ArrayRef<int64_t> widths) {
    selftest::ExampleMaker maker(1);
    Builder &b = maker.builder();
    Value x = maker.input({Extent::batch(), widths.front()});
    for (auto [inputs, outputs] : llvm::zip(widths, widths.drop_front()))
      x = b.apply(ScalarOp::Tanh, {b.matmul(x, maker.parameter({inputs, outputs}))});
    return must(maker.finish(x));
  }

  static CompileOptions trainingOn(const char *cluster, int64_t batch) {
    return {.cluster = must(parseCluster(cluster)),
            .batch = batch,
            .objectives = {objectiveForModel({LossOptions::Output, "loss"})}};
  }
};

TEST_F(Models, BroadcastASegmentsParametersInOneCall) {
  selftest::Example example = perceptron({5, 7, 33, 9, 3});
  CompileOptions options = trainingOn("4xv100:nvlink", 8);
  options.strategy = {Strategy::DataParallel};
  auto session = open(must(compile(example.module, options)));
  EXPECT_EQ(messageOf(session->prepare(trainProgram, 8)), "");
  Counter broadcasts{"ncclBroadcast"}, reductions{"ncclReduce"};
  must(session->run(trainProgram, example.makeData(8, 0)));
  EXPECT_EQ(broadcasts(), 4);
  EXPECT_EQ(reductions(), 4);
}

TEST_F(Models, TakeTheMemoryThatWasPredicted) {
  // A wide classifier whose output does not fit on one GPU.
  constexpr int64_t batch = 128, classes = 100000, outputBytes = batch * classes * sizeof(float);
  selftest::Example example = perceptron({32, classes});
  CompileOptions options = trainingOn("4xv100:nvlink", batch);
  options.memoryCapBytes = 2 * outputBytes;
  options.microBatch = batch;
  plan::Plan plan = must(compile(example.module, options));
  std::vector<int64_t> peaks = peakBytes(plan);
  auto [least, most] = std::ranges::minmax(peaks);
  EXPECT_LT(most, 1.1 * least);

  // Beyond the plan's bytes, there is only room for the link check's buffer and two channels of NCCL's ring.
  setVariable("ALLOT_DOUBLE_MEMORY_MIB", std::to_string((most >> 20) + 2 + 2 * 12));
  auto session = open(plan);
  for (llvm::StringRef program : {trainProgram, inferProgram})
    EXPECT_EQ(messageOf(session->run(program, example.makeData(batch, 0))), "");
}

} // namespace
} // namespace allot::test
