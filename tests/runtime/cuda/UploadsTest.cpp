#include "ir/plan/Uploads.h"

#include "tests/runtime/cuda/OnTheDouble.h"

namespace allot::test {
namespace {

constexpr int64_t uploadedRows = 1 << 14;

/// Starts each run before the one before it has finished, as training does. One batch is too small to go
/// ahead.
llvm::Expected<std::vector<double>> lossesOn(const char *backend) {
  auto plan = std::make_shared<plan::Plan>(samplePlan(1, uploadedRows));
  plan->backend = "cuda";
  ALLOT_ASSIGN(auto session, Session::open(plan, {.backend = backend}));
  session->setLearningRate(0);
  std::vector<TensorMap> batches;
  for (int64_t size :
       {uploadedRows, uploadedRows, uploadedRows / 2, int64_t{8}, uploadedRows, uploadedRows}) {
    batches.push_back(trainingBatch(size, batches.size()));
    ALLOT_TRY(session->prepare("train", size));
  }
  std::vector<double> losses;
  for (size_t index = 0; index <= batches.size(); ++index) {
    if (index < batches.size())
      ALLOT_TRY(session->start("train", batches[index]));
    if (index == 0)
      continue;
    ALLOT_ASSIGN(const TensorMap &outputs, session->finish());
    losses.push_back(valuesOf(outputs.at("loss")).front());
  }
  return losses;
}

using Uploads = OnTheDouble;

TEST_F(Uploads, GiveEachRunItsOwnInputs) { EXPECT_EQ(must(lossesOn("cuda")), must(lossesOn("cpu"))); }

TEST_F(Uploads, HaveAStreamOfTheirOwn) {
  allotDoubleInject("drop-wait");
  llvm::consumeError(lossesOn("cuda").takeError());
  EXPECT_THAT(allotDoubleClaimBreaches(), testing::HasSubstr("race"));
}

TEST_F(Uploads, TakeRoomForTheLargeInputsOfOneProgram) {
  plan::Plan plan = samplePlan(2, uploadedRows);
  EXPECT_EQ(plan::uploadBytesOf(plan, 0), 0);
  plan.backend = "cuda";
  // Half of x, and of the I64 indices. Half of y is too small.
  EXPECT_EQ(plan::uploadBytesOf(plan, 0), uploadedRows / 2 * (4 * 4 + 8));
}

} // namespace
} // namespace allot::test
