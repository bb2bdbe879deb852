// What only a caller of the library can do; tests/runtime/training/test_checkpoints.py has the rest.
#include "runtime/weights/Checkpoint.h"

#include "runtime/data/Safetensors.h"
#include "tests/endtoend/Trainer.h"

#include <llvm/Support/FileUtilities.h>

namespace allot::test {
namespace {

plan::Plan accumulatingPlan(int deviceCount, llvm::StringRef strategy) {
  CompileOptions options = trainingOptions(deviceCount, strategy, 2, "mse");
  optimizerOf(options).kind = OptimizerOptions::Adam;
  options.accumulation = 2;
  return compilePlan(
      modelFromLayers(R"(input { name: "x" shape: [2] } layer { name: "fc" linear { out: 1 } })"), options);
}

TEST(Checkpoint, HoldsAnUpdateThatIsHalfAccumulated) {
  llvm::SmallString<128> path;
  ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("checkpoint", "safetensors", path));
  llvm::FileRemover remover(path);
  TensorMap first = {{"x", tensorOf({2, 2}, Values{1, 2, 3, 4})}, {"target", tensorOf({2, 1}, Values{9, 9})}};
  TensorMap second = {{"x", tensorOf({1, 2}, Values{5, 6})}, {"target", tensorOf({1, 1}, Values{-9})}};

  Trainer saved(accumulatingPlan(1, "single")), resumed(accumulatingPlan(2, "ddp"));
  saved.session->setLearningRate(0.1);
  saved.session->setSeed(-7);
  saved.step(second);
  must(saved.session->run("accumulate", first));
  must(saveCheckpoint(*saved.session, path, {{"place", "here"}}));
  EXPECT_EQ(must(loadCheckpoint(*resumed.session, path)), (Metadata{{"place", "here"}}));
  EXPECT_EQ(resumed.session->step(), 2);
  EXPECT_EQ(resumed.session->seed(), -7);
  saved.step(second);
  resumed.step(second);
  EXPECT_THAT(resumed.variable("fc.weight"), isCloseTo(saved.variable("fc.weight")));

  EXPECT_THAT(messageOf(saveCheckpoint(*saved.session, path, {{"allot.step", "0"}})),
              testing::StartsWith("note 'allot.step': a checkpoint cannot hold this"));
  must(writeSafetensors(first, path));
  EXPECT_THAT(messageOf(saveCheckpoint(*saved.session, path)),
              testing::HasSubstr("is no checkpoint, so it was not replaced"));
}

} // namespace
} // namespace allot::test
