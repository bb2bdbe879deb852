#include "tests/ir/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"
#include "tests/runtime/executor/TestBackend.h"

#include <gmock/gmock.h>

#include <latch>

namespace allot::test {
namespace {
using namespace plan;
using runtime::Queue;
using testing::ElementsAre;
using testing::HasSubstr;

/// The loss of each step at batches of changing sizes, and then the weights.
using History = std::vector<double>;
const std::vector<int64_t> batches = {8, 3, 1, 8, 5, 1};

History expectedHistory() {
  History history;
  std::vector<double> w = {1, 0, -1, 2};
  for (size_t step = 0; step < batches.size(); ++step) {
    TensorMap data = trainingBatch(batches[step], step);
    std::vector<double> x = valuesOf(data["x"]), y = valuesOf(data["y"]), next = w;
    history.push_back(0);
    for (size_t row = 0; row < y.size(); ++row) {
      double error = -y[row];
      for (size_t i = 0; i < 4; ++i)
        error += x[row * 4 + i] * w[i];
      history.back() += error * error;
      for (size_t i = 0; i < 4; ++i)
        next[i] -= x[row * 4 + i] * error / 64;
    }
    w = next;
  }
  history.insert(history.end(), w.begin(), w.end());
  return history;
}

History train(Session &session, size_t runsAhead) {
  History history;
  for (size_t step = 0; step < batches.size() + runsAhead; ++step) {
    if (step < batches.size()) {
      EXPECT_EQ(messageOf(session.start("train", trainingBatch(batches[step], step))), "");
    }
    if (step >= runsAhead)
      history.push_back(valuesOf(must(session.finish()).at("loss")).front());
  }
  llvm::append_range(history, valuesOf(must(session.readVariable("w"))));
  return history;
}

auto isExpectedHistory() { return testing::Pointwise(testing::DoubleNear(1e-4), expectedHistory()); }

TensorMap inferenceBatch(const std::vector<double> &indices) {
  int64_t rows = std::ssize(indices);
  return {{"x", randomTensor({rows, 4}, 1)}, {"index", tensorOf({rows}, indices, ElementType::I64)}};
}

TEST(Session, TrainsAtAnyBatchOnAnyNumberOfDevices) {
  for (int devices = 1; devices <= 5; ++devices)
    for (size_t runsAhead : {0, 1})
      EXPECT_THAT(train(*open(samplePlan(devices)), runsAhead), isExpectedHistory()) << devices;
}

TEST(Session, OrdersQueuesByTheBytesThatStepsTouch) {
  for (Queue slow : {Queue::Compute, Queue::Communication})
    for (size_t runsAhead : {0, 1})
      EXPECT_THAT(train(*must(openOnTestBackend(samplePlan(3), {.slowQueue = slow})), runsAhead),
                  isExpectedHistory());
}

// This shows that the test above can fail.
TEST(Session, GivesWrongResultsIfTheBackendIgnoresWaits) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "without waits, the queues race for the same bytes";
#endif
  // No transfer starts until every device has scaled its gradient, so no timing can make the weights right.
  std::latch scaled(3);
  auto hold = [&](int, llvm::StringRef label, const std::atomic<bool> &) {
    if (label == "update")
      scaled.count_down();
    if (label == "convert")
      scaled.wait();
    return runtime::Status{};
  };
  auto weightsAfterAStep = [](std::unique_ptr<Session> session) {
    must(session->run("train", trainingBatch(8)));
    return valuesOf(must(session->readVariable("w")));
  };
  EXPECT_THAT(
      weightsAfterAStep(must(openOnTestBackend(samplePlan(3), {.ignoresWaits = true, .beforeStep = hold}))),
      testing::Not(testing::Pointwise(testing::DoubleNear(1e-4), weightsAfterAStep(open(samplePlan(3))))));
}

TEST(Session, OffersTheComputeBetweenEventsForReplay) {
  std::atomic<size_t> longest = 0;
  auto onCombine = [&](size_t count) {
    if (count > longest)
      longest = count;
  };
  auto session =
      must(openOnTestBackend(samplePlan(2), {.slowQueue = Queue::Communication, .onCombine = onCombine}));
  EXPECT_THAT(train(*session, 1), isExpectedHistory());
  EXPECT_EQ(longest, 3U);
}

TEST(Session, ForgetsTheSizesThatWereUsedLongestAgo) {
  std::atomic<int> offers = 0;
  auto session = must(openOnTestBackend(samplePlan(1, 400), {.onCombine = [&](size_t) { ++offers; }}));
  auto isPreparedAnew = [&](int64_t batch) {
    int before = offers;
    must(session->prepare("train", batch));
    return offers > before;
  };
  must(session->start("train", trainingBatch(batches[0], 0)));
  for (int64_t batch = 101; batch <= 400; ++batch) {
    EXPECT_TRUE(isPreparedAnew(batch));
    EXPECT_EQ(isPreparedAnew(100), batch == 101);
  }
  EXPECT_NEAR(valuesOf(must(session->finish()).at("loss")).front(), expectedHistory().front(), 1e-4);
  EXPECT_FALSE(isPreparedAnew(200));
  EXPECT_TRUE(isPreparedAnew(101));
}

TEST(Session, SuppliesTheControlInputs) {
  auto session = open(samplePlan(2), {.seed = 42});
  auto seen = [&](const char *name) {
    return valuesOf(must(session->run("infer", inferenceBatch({0})))[name]);
  };
  EXPECT_THAT(seen("seed"), ElementsAre(42));
  EXPECT_THAT(seen("step"), ElementsAre(0));
  session->setStep(10);
  session->setLearningRate(0);
  must(session->run("train", trainingBatch(4)));
  EXPECT_THAT(seen("step"), ElementsAre(11));
  EXPECT_THAT(valuesOf(must(session->readVariable("w"))), ElementsAre(1, 0, -1, 2));
}

TEST(Session, ReportsAFailedCheckAndCarriesOn) {
  auto session = open(samplePlan(3));
  EXPECT_EQ(messageOf(session->run("infer", inferenceBatch({0, 1, 1e9}))),
            "sample: pick: index 1000000000 is above 3\n  fix: use 0 to 3");
  EXPECT_THAT(valuesOf(must(session->run("infer", inferenceBatch({3, 2})))["picked"]), ElementsAre(2, -1));
}

TEST(Session, ReadsAndWritesVariablesWhateverTheirHome) {
  PlanBuilder builder(3, 1);
  Sizes extents = {5, 3, 40};
  builder.variable("replicated", {.extents = extents, .group = {{2, 0}}}, {});
  builder.variable("alone", {.extents = extents, .order = {2, 1, 0}, .group = {{1}}}, {});
  builder.variable("sharded", {{}, extents, {0, 2, 1}, {{0, 1, 2}, {1, 9, 4}}, Distributed::Split, 1}, {});
  for (bool queued : {false, true}) {
    auto session = must(openOnTestBackend(builder.plan, {.queued = queued}));
    for (const char *name : {"replicated", "alone", "sharded"}) {
      EXPECT_THAT(valuesOf(must(session->readVariable(name))), testing::Each(0));
      HostTensor value = randomTensor({5, 3, 40}, 3);
      EXPECT_EQ(messageOf(session->writeVariable(name, value)), "");
      HostTensor back = must(session->readVariable(name));
      EXPECT_EQ(back.shape, value.shape);
      EXPECT_EQ(valuesOf(back), valuesOf(value));
    }
  }
}

TEST(Session, NeverOpensAnUnusedDevice) {
  PlanBuilder builder(4, 1);
  builder.variable("w", {.extents = {1}, .group = {{2, 3}}}, {1});
  std::atomic<int> opened = 0;
  must(openOnTestBackend(builder.plan, {.beforeOpen = [&](int device) {
                           opened |= 1 << device;
                           return runtime::Status{};
                         }}));
  EXPECT_EQ(opened, 0b1100);
}

TEST(Session, RefusesBadTensorsAndStaysUsable) {
  auto session = open(samplePlan(2));
  auto with = [&](const char *name, HostTensor tensor) {
    TensorMap inputs = trainingBatch(4);
    inputs[name] = std::move(tensor);
    return messageOf(session->run("train", inputs));
  };
  EXPECT_EQ(messageOf(session->run("train", inferenceBatch({0}))),
            "input 'y': the program 'train' needs this tensor, and was given 'index', 'x'\n"
            "  fix: add a tensor of that name, of type f32[batch]");
  EXPECT_EQ(
      with("y", randomTensor({4}, 1, ElementType::I64)),
      "input 'y': is i64[4], but the plan takes f32[batch] with a batch of 4\n  fix: convert it to f32");
  EXPECT_THAT(with("y", randomTensor({3}, 1)),
              HasSubstr("is f32[3], but the plan takes f32[batch] with a batch of 4"));
  EXPECT_THAT(with("x", randomTensor({4, 2, 2}, 1)),
              HasSubstr("is f32[4,2,2], but the plan takes f32[batch,4]"));
  EXPECT_THAT(with("x", randomTensor({}, 1)), HasSubstr("input 'x': is f32[]"));
  EXPECT_THAT(with("y", tensorOf({4}, {1})), HasSubstr("has 4 bytes, which is not the size of f32[4]"));
  EXPECT_THAT(messageOf(session->run("train", trainingBatch(9))),
              HasSubstr("input 'x': a batch of 9 is more than the plan's largest, 8"));
  EXPECT_THAT(messageOf(session->run("train", trainingBatch(0))), HasSubstr("the batch is empty"));
  EXPECT_THAT(messageOf(session->prepare("train", 9)), HasSubstr("program 'train': a batch of 9"));
  EXPECT_THAT(messageOf(session->run("test", {})),
              HasSubstr("no such program\n  fix: choose from: train, infer"));
  EXPECT_THAT(messageOf(session->readVariable("v")),
              HasSubstr("variable 'v': the plan has no such variable"));
  EXPECT_THAT(messageOf(session->writeVariable("w", randomTensor({5}, 1))),
              HasSubstr("variable 'w': is f32[5], but the plan takes f32[4]\n"));
  EXPECT_EQ(session->step(), 0);
  EXPECT_THAT(train(*session, 0), isExpectedHistory());
}

TEST(Session, RefusesCallsOutOfOrder) {
  auto session = open(samplePlan(2));
  EXPECT_THAT(messageOf(session->finish()), HasSubstr("no run is under way"));
  EXPECT_EQ(messageOf(session->start("train", trainingBatch(2))), "");
  EXPECT_THAT(messageOf(session->run("train", trainingBatch(2))), HasSubstr("call finish() before run()"));
  EXPECT_EQ(messageOf(session->start("infer", inferenceBatch({1}))), "");
  EXPECT_THAT(messageOf(session->start("train", trainingBatch(2))),
              HasSubstr("too many runs are unfinished"));
}

TEST(Session, RefusesBadPlansAndOptions) {
  auto opening = [](Plan plan, const SessionOptions &options) {
    return messageOf(Session::open(std::make_shared<Plan>(std::move(plan)), options));
  };
  EXPECT_THAT(opening(samplePlan(1), {.backend = "tpu"}),
              HasSubstr("backend 'tpu': there is no such backend"));
  EXPECT_THAT(opening(samplePlan(1), {.deadlineSeconds = 0}), HasSubstr("deadline: must be more than 0"));
  EXPECT_THAT(opening({}, {}), HasSubstr("the plan is not valid: unknown backend"));

  Plan plan = samplePlan(1);
  plan.backend = "cuda";
  std::get<Matmul>(plan.programs[0].steps[0].work).rhs.offset = 8 - PlanBuilder::batch();
  EXPECT_THAT(messageOf(open(plan, {.backend = "cpu"})->run("train", trainingBatch(7))),
              HasSubstr("the plan is not valid: program 'train' at batch 7: step 0"));
}

} // namespace
} // namespace allot::test
