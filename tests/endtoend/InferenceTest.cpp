// Plans that only infer work out what they can from the weights once.
#include "codegen/memory/Scratch.h"
#include "tests/endtoend/Trainer.h"

namespace allot::test {
namespace {

const char *const foldableNetwork = R"(
  input { name: "image" shape: [3, 6, 6] }
  layer { name: "conv1" conv { out: 16 kernel: 3 padding: 1 } }
  layer { name: "norm1" batch_norm {} }
  layer { relu {} }
  layer { name: "conv2" conv { out: 16 kernel: 3 padding: 1 bias: false groups: 4 } }
  layer { name: "norm2" batch_norm {} }
  layer { relu {} }
  layer { flatten {} }
  layer { name: "linear" linear { out: 40 } }
  layer { name: "norm3" batch_norm {} }
  output { name: "y" })";

CompileOptions inferenceOptions(int deviceCount, llvm::StringRef strategy) {
  CompileOptions options = trainingOptions(deviceCount, strategy, 5, "mse");
  options.objectives.clear();
  return options;
}

TensorMap batchOf(int64_t rows) {
  return {{"image", randomTensor({rows, 3, 6, 6}, rows)}, {"target", randomTensor({rows, 40}, 1)}};
}

/// A plan that trains folds nothing, and each of its steps gives other weights and statistics to compare on.
void expectTheUnfoldedResults(const Module &module, plan::Plan plan) {
  Trainer reference(compilePlan(module, trainingOptions(1, "single", 5, "mse"))), folded(std::move(plan));
  for (int round = 0; round < 3; ++round) {
    for (int64_t rows : {5, 2, 5})
      EXPECT_THAT(folded.infer(batchOf(rows), "y"), isCloseTo(reference.infer(batchOf(rows), "y"), 2e-5));
    reference.step(batchOf(5));
    for (const plan::Variable &variable : reference.session->plan().variables)
      if (const std::string &name = variable.signature.name; isWeight(variable.role))
        must(folded.session->writeVariable(name, must(reference.session->readVariable(name))));
  }
}

TEST(Inference, LeavesNoWorkForBatchNorm) {
  plan::Plan plan = compilePlan(modelFromLayers(foldableNetwork), inferenceOptions(1, "single"));
  const plan::Program &program = plan.programs.front();
  EXPECT_GT(program.setupStepCount, 0);
  std::vector<std::string> labels;
  for (const plan::Step &step : llvm::drop_begin(program.steps, program.setupStepCount)) {
    labels.push_back(step.label);
    EXPECT_EQ(step.keptBytes > 0, weightsOf(step) && plan.backend == "cpu") << step.label;
  }
  EXPECT_THAT(labels, testing::ElementsAre(testing::EndsWith("copy"), "conv1: conv", "conv2: conv",
                                           testing::EndsWith("copy"), "linear: matmul"));
}

TEST(Inference, FollowsWeightsThatAreWrittenUnderAnyPlacement) {
  Module module = modelFromLayers(foldableNetwork);
  for (auto [devices, strategy] :
       {std::pair(1, "single"), {3, "ddp"}, {2, "dataparallel"}, {4, "random:1"}, {2, "random:2"}}) {
    SCOPED_TRACE(strategy);
    expectTheUnfoldedResults(module, compilePlan(module, inferenceOptions(devices, strategy)));
  }
}

TEST(Inference, KeepsNothingWhereMemoryIsShort) {
  Module module = modelFromLayers(foldableNetwork);
  CompileOptions options = inferenceOptions(1, "single");
  options.memoryCapBytes = peakBytes(compilePlan(module, options)).front() - 1;
  plan::Plan plan = compilePlan(module, options);
  EXPECT_EQ(plan.programs.front().setupStepCount, 0);
  EXPECT_LE(peakBytes(plan).front(), options.memoryCapBytes);
  expectTheUnfoldedResults(module, plan);
}

TEST(Inference, DoesNotKeepWhatDependsOnTheBatch) {
  Module module = modelFromIr(R"(
    parameter @w: f32[2] = f32[3.0,4.0]
    graph @infer(%x: f32[B,2]) {
      %w = read {name = "w"}
      %n = size {of = B} : f32[]
      %ns = broadcast %n {axes = []} : f32[2]
      %scaled = mul %w, %ns
      %squared = mul %w, %w
      return %scaled as "scaled", %squared as "squared", %x as "x"
    })");
  Trainer trainer(compilePlan(module, inferenceOptions(1, "single")));
  for (int rows : {5, 2, 5}) {
    TensorMap data = {{"x", randomTensor({rows, 2}, 0)}};
    EXPECT_THAT(trainer.infer(data, "scaled"), testing::ElementsAre(3 * rows, 4 * rows));
    EXPECT_THAT(trainer.infer(data, "squared"), testing::ElementsAre(9, 16));
  }
}

TEST(Inference, DrawsFreshNoiseInASequenceThatTheSeedFixesAndTrainingIgnores) {
  Module sampler = modelFromIr(R"(
    parameter @w: f32[4] = f32[1, 1, 1, 1]
    graph @train(%$seed: i64[], %$step: i64[]) {
      %w = read {name = "w"}
      %noise = random %$seed, %$step {stream = 0} : f32[4]
      %y = mul %w, %noise
      %loss = reduce %y {kind = "sum", axes = [0]}
      return %loss as "loss", %noise as "noise"
    })");
  plan::Plan plan = compilePlan(sampler, trainingOptions(1, "auto", 1, "output:loss"));
  Trainer sampling(plan), undisturbed(plan);
  Values first = sampling.infer({}, "noise"), second = sampling.infer({}, "noise");
  EXPECT_NE(first, second);
  sampling.session->setSeed(0);
  EXPECT_EQ(sampling.infer({}, "noise"), first);
  EXPECT_EQ(sampling.infer({}, "noise"), second);
  EXPECT_EQ(sampling.step({}), undisturbed.step({}));
}

} // namespace
} // namespace allot::test
