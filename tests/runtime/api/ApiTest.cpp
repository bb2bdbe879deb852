#include "tests/runtime/api/Models.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>
#include <thread>

namespace allot::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// With a row of ones and a target of zeros, each step moves every weight, and the outputs with them.
const Plan &linearPlan() {
  static const Plan plan =
      valueOf(compileText("m.ir", R"(
parameter @a: f32[3,2] = f32[1.0,2.0,3.0,4.0,5.0,6.0]
parameter @b: f32[2,2] = f32[1.0,0.0,0.0,1.0]
graph @model(%x: f32[B,3]) {
  %a = read {name = "a"}
  %b = read {name = "b"}
  %h = matmul %x, %a in "first"
  %y = matmul %h, %b in "second"
  return %y as "y"
})",
                          {"--cluster", "cpu:2", "--batch", "4", "--loss", "mse", "--lr", "1e-5", "--pin",
                           "first=device:0", "--pin", "second=device:1"}));
  return plan;
}

class Api : public testing::Test {
protected:
  std::vector<float> infer() { return floatsOf(valueOf(session.run("infer", {ones})), "y"); }
  void train() { ASSERT_TRUE(succeeded(session.run("train", {ones, zeros}))); }
  Status runWith(const DLTensor &tensor, const char *name = "x") {
    AllotTensor input{name, tensor};
    return Status(allotRun(session.get(), "infer", &input, 1, nullptr, nullptr));
  }

  Session session = valueOf(Session::open(linearPlan()));
  const std::vector<float> oneValues = {1, 1, 1}, zeroValues = {0, 0};
  const Tensor ones{"x", oneValues.data(), {1, 3}}, zeros{"target", zeroValues.data(), {1, 2}};
};

TEST_F(Api, DifferentiatesAForwardRunForAsLongAsItIsKept) {
  Session own = valueOf(
      Session::open(valueOf(compileText("m.ir", R"(
parameter @w: f32[3,1] = f32[1.0,2.0,3.0]
graph @forward(%x: f32[B,3]) {
  %w = read {name = "w"}
  %y = matmul %x, %w
  return %y as "y"
})",
                                        {"--cluster", "cpu:2", "--batch", "2", "--strategy", "ddp"}))));
  const std::vector<float> rows = {1, 2, 3, 4, 5, 6}, slopes = {1, 10};
  auto first = valueOf(own.run("forward", {{"x", rows.data(), {2, 3}}}));
  EXPECT_THAT(floatsOf(valueOf(own.run("forward", {ones})), "y"), ElementsAre(6));
  Tensors gradients = {{"grad.y", slopes.data(), {2, 1}}};
  EXPECT_THAT(floatsOf(valueOf(own.run("backward", gradients, {.forward = first.get()})), "grad.w"),
              ElementsAre(41, 52, 63));

  expectFailure(own.run("backward", gradients), "it needs the activations of a forward run");
  expectFailure(own.run("forward", {ones}, {.forward = first.get()}), "it takes no forward run");
  auto foreign = valueOf(session.run("infer", {ones}));
  expectFailure(own.run("backward", gradients, {.forward = foreign.get()}), "not a run of a forward program");
}

TEST_F(Api, TakesLengthsFromShapesAndKeepsThemForTheBackwardPass) {
  Plan plan = valueOf(compileText("m.ir", R"(
length seq: 2..4
parameter @w: f32[3] = f32[1.0,2.0,3.0]
graph @forward(%x: f32[B,seq]) {
  %w = read {name = "w"}
  %used = slice %w {axis = 0, start = 0, step = 1} : f32[seq-1]
  %rows = broadcast %used {axes = [1]} : f32[B,seq-1]
  %later = slice %x {axis = 1, start = 1, step = 1} : f32[B,seq-1]
  %y = mul %later, %rows
  return %y as "y"
})",
                                  {"--cluster", "cpu:2", "--batch", "2", "--strategy", "ddp"}));
  ASSERT_EQ(plan.info().lengthCount, 1U);
  const AllotLengthInfo &length = *plan.info().lengths[0];
  EXPECT_STREQ(length.name, "seq");
  EXPECT_THAT((std::vector{length.least, length.greatest, length.step}), ElementsAre(2, 4, 1));
  const AllotTensorInfo &y = *plan.info().programs[0]->outputs[0];
  EXPECT_THAT(std::vector(y.shape, y.shape + y.ndim), ElementsAre(2, 3));
  EXPECT_THAT(std::vector(y.batchPowers, y.batchPowers + y.ndim), ElementsAre(1, 0));
  EXPECT_THAT(std::vector<std::string>(y.formulas, y.formulas + y.ndim), ElementsAre("batch", "seq-1"));

  Session own = valueOf(Session::open(plan));
  const std::vector<float> rows = {1, 2, 3, 4, 5, 6}, slopes = {1, 1, 10, 10};
  auto first = valueOf(own.run("forward", {{"x", rows.data(), {2, 3}}}));
  EXPECT_THAT(floatsOf(first, "y"), ElementsAre(2, 6, 5, 12));
  EXPECT_THAT(floatsOf(valueOf(own.run("forward", {{"x", rows.data(), {1, 4}}})), "y"),
              ElementsAre(2, 6, 12));
  auto backward = [&](int64_t columns) {
    return own.run("backward", {{"grad.y", slopes.data(), {2, columns}}}, {.forward = first.get()});
  };
  EXPECT_THAT(floatsOf(valueOf(backward(2)), "grad.w"), ElementsAre(52, 63, 0));
  expectFailure(backward(1), "takes f32[batch,seq-1] with a batch of 2 and seq = 3");
  expectFailure(own.run("forward", {{"x", rows.data(), {1, 5}}}),
                "its length 'seq' is 5, but the plan takes 2..4");
  expectFailure(own.run("forward", {{"x", rows.data(), {2}}}), "with a batch of 2 and seq in 2..4");
}

TEST_F(Api, DescribesAPlan) {
  const AllotPlanInfo &info = linearPlan().info();
  EXPECT_STREQ(info.devices, "cpu");
  EXPECT_EQ(info.maxBatch, 4);
  EXPECT_THAT(std::vector<std::string>(info.controls, info.controls + info.controlCount),
              testing::Contains("$lr"));
  ASSERT_EQ(info.variableCount, 2U);
  EXPECT_EQ(info.variables[0]->role, AllotRoleParameter);
  ASSERT_EQ(info.programCount, 3U);
  EXPECT_THAT((std::vector<std::string>{info.programs[1]->name, info.programs[2]->name}),
              testing::UnorderedElementsAre("evaluate", "infer"));
  const AllotProgramInfo &train = *info.programs[0];
  EXPECT_STREQ(train.name, "train");
  ASSERT_EQ(train.inputCount, 2U);
  const AllotTensorInfo &x = *train.inputs[0];
  EXPECT_THAT(std::vector(x.shape, x.shape + x.ndim), ElementsAre(4, 3));
  EXPECT_THAT(std::vector(x.batchPowers, x.batchPowers + x.ndim), ElementsAre(1, 0));
}

TEST_F(Api, ReadsAndFillsTensorsWithAnyStrides) {
  // Two rows, stored by columns and last row first, into every other float of a buffer.
  float columns[] = {-1, 0, 1, 1, 0, 0, 0}, spaced[8] = {};
  int64_t inputStrides[] = {-1, 2}, outputStrides[] = {4, 2};
  Tensor x("x", columns, {2, 3}), y("y", spaced, {2, 2});
  DLTensor input = x.dlpack(), output = y.dlpack();
  input.strides = inputStrides;
  input.byte_offset = 2 * sizeof(float);
  output.strides = outputStrides;
  ASSERT_TRUE(succeeded(session.run("infer", {{"x", input}}, {.outputs = {{"y", output}}})));
  EXPECT_THAT(spaced, ElementsAre(1, 0, 2, 0, 3, 0, 4, 0));

  // Since version 1.2, DLPack asks for strides even where they are the dense ones.
  Tensors own = valueOf(session.run("infer", {x})).outputs();
  const int64_t *strides = own.front().dlpack().strides;
  ASSERT_NE(strides, nullptr);
  EXPECT_THAT(std::vector(strides, strides + 2), ElementsAre(2, 1));
}

TEST_F(Api, StartedRunsKeepTheirOrderAndOutliveTheSession) {
  std::vector<v1::Run> runs;
  for (int step = 0; step < 5; ++step)
    runs.push_back(valueOf(session.start("train", {ones, zeros})));
  while (!runs[3].isDone())
    std::this_thread::yield();
  session = valueOf(Session::open(linearPlan(), {.devices = "cpu:2"}));
  EXPECT_TRUE(runs.back().isDone());
  for (const v1::Run &run : runs)
    EXPECT_EQ(floatsOf(run, "loss"), floatsOf(valueOf(session.run("train", {ones, zeros})), "loss"));
}

TEST_F(Api, ThreadsSeeOnlyWholeSteps) {
  constexpr int stepCount = 100;
  auto readBoth = [&] {
    std::vector<float> values(10);
    EXPECT_TRUE(succeeded(session.read({{"a", values.data(), {3, 2}}, {"b", &values[6], {2, 2}}})));
    return values;
  };
  std::set<std::vector<float>> whole = {infer(), readBoth()};
  for (int step = 0; step < stepCount; ++step) {
    train();
    whole.insert({infer(), readBoth()});
  }
  ASSERT_EQ(whole.size(), 2U * (stepCount + 1));

  session = valueOf(Session::open(linearPlan()));
  std::atomic<int> served = 0;
  std::vector<std::jthread> servers;
  for (int server = 0; server < 4; ++server)
    servers.emplace_back([&, server](const std::stop_token &stop) {
      for (; !stop.stop_requested(); ++served)
        EXPECT_TRUE(whole.contains(server == 0   ? readBoth()
                                   : server == 1 ? floatsOf(valueOf(session.start("infer", {ones})), "y")
                                                 : infer()));
    });
  for (int step = 0; step < stepCount; ++step) {
    train();
    for (int before = served; served == before;)
      std::this_thread::yield();
  }
  servers.clear();
  EXPECT_EQ(valueOf(session.counter(AllotCounterStep)), stepCount);
  EXPECT_TRUE(whole.contains(infer()));
}

TEST_F(Api, ARefusedWriteChangesNothing) {
  std::vector<float> values(6, 7);
  Tensor a("a", values.data(), {3, 2});
  expectFailure(session.write({a, {"b", values.data(), {3, 2}}}),
                "variable 'b': is f32[3,2], but the plan takes");
  expectFailure(session.write({a, {"c", values.data(), {3, 2}}}),
                "variable 'c': the plan has no such variable");
  expectFailure(session.write({a, a}), "variable 'a': is given twice");
  expectFailure(session.write({a}, {.outputs = {a}}), "only a run has outputs");
  EXPECT_THAT(infer(), ElementsAre(9, 12));
  ASSERT_TRUE(succeeded(session.write({a})));
  EXPECT_THAT(infer(), ElementsAre(21, 21));
}

TEST_F(Api, RefusesBadTensorsAndCarriesOn) {
  auto changed = [&](auto change) {
    DLTensor tensor = ones.dlpack();
    change(tensor);
    return runWith(tensor);
  };
  int64_t negative[] = {-1, 3}, huge[] = {INT64_MAX / 2, 3}, tooMany[] = {5, 3}, spaced[] = {6, 2};
  expectFailure(runWith(ones.dlpack(), nullptr), "input: a tensor has no name");
  expectFailure(runWith(ones.dlpack(), "z"), "input 'x': the program 'infer' needs this tensor");
  expectFailure(changed([](DLTensor &x) { x.data = nullptr; }), "input 'x': its data is null");
  expectFailure(changed([](DLTensor &x) { x.dtype.bits = 16; }), "no elements of float16");
  expectFailure(changed([](DLTensor &x) { x.dtype.lanes = 4; }), "with 32 bits and 4 lanes");
  expectFailure(changed([](DLTensor &x) { x.dtype.code = kDLInt; }), "convert it to f32");
  expectFailure(changed([](DLTensor &x) { x.device.device_type = kDLMetal; }), "device of DLPack's type 8");
  expectFailure(changed([](DLTensor &x) { x.device.device_type = kDLCUDA; }), "the session runs on the CPU");
  expectFailure(changed([&](DLTensor &x) { x.device.device_type = kDLCUDA, x.strides = spaced; }),
                "is not dense");
  expectFailure(changed([](DLTensor &x) { x.ndim = -1; }), "its rank or its shape is not valid");
  for (int64_t *shape : std::vector<int64_t *>{nullptr, negative, huge})
    expectFailure(changed([&](DLTensor &x) { x.shape = shape; }), "its rank or its shape is not valid");
  expectFailure(changed([&](DLTensor &x) { x.shape = tooMany; }), "more than the plan's largest, 4");

  float buffer[4];
  expectFailure(session.start("serve", {ones}), "program 'serve': the plan has no such program");
  expectFailure(session.run("infer", {ones}, {.outputs = {{"y", buffer, {2, 2}}}}),
                "output 'y': is f32[2,2]");
  expectFailure(session.run("infer", {ones}, {.outputs = {{"z", buffer, {1, 2}}}}), "has no such output");
  EXPECT_THAT(infer(), ElementsAre(9, 12));
}

TEST_F(Api, RefusesBadArguments) {
  AllotPlan *plan = linearPlan().get();
  expectFailure(Status(allotPlanRead(nullptr, &plan)), "argument 'path': is null");
  EXPECT_EQ(plan, nullptr);
  expectFailure(Status(allotRun(nullptr, "infer", nullptr, 0, nullptr, nullptr)), "argument 'session'");
  expectFailure(Status(allotRun(session.get(), "infer", nullptr, 1, nullptr, nullptr)), "argument 'inputs'");
  expectFailure(Status(allotStart(session.get(), "infer", nullptr, 0, nullptr, nullptr)), "argument 'run'");
  expectFailure(Status(allotRunWait(nullptr, nullptr, nullptr)), "argument 'run'");
  expectFailure(session.control("$rate"), "$lr");
  expectFailure(session.setCounter(AllotCounterStep, -1), "step -1: is negative");
  expectFailure(session.save(static_cast<AllotFileKind>(3), "unused"),
                "AllotFileKind 3: there is no such value");
  expectFailure(explain(linearPlan(), static_cast<AllotFormat>(3)), "there is no such format");
  expectFailure(Session::open("missing.allot"), "missing.allot: cannot read");
  expectFailure(Session::open(linearPlan(), {.devices = "cuda:a"}), "this is not a list of devices");
  expectFailure(Session::open(linearPlan(), {.devices = "cuda:1,2,3"}),
                "the list has 3, and the plan uses 2");
  expectFailure(compile({"missing.onnx"}), "missing.onnx: cannot read");
  expectFailure(compile({"m.onnx", "-o", "m.allot"}), "writes no file");
  expectFailure(compile({"--help"}), "the compiler gave no result");
  allotPlanFree(nullptr);
  allotSessionClose(nullptr);
  allotRunFree(nullptr);
}

TEST_F(Api, TakesOptionsOfOlderAndNewerHeaders) {
  struct {
    AllotSessionOptions known;
    int64_t later;
  } options = {{.size = sizeof(options), .seed = 5}, 0};
  auto open = [&] {
    AllotSession *opened = nullptr;
    Status status(allotSessionOpen(linearPlan().get(), &options.known, &opened));
    return Result<Session>(status, Session(opened));
  };
  EXPECT_EQ(valueOf(valueOf(open()).counter(AllotCounterSeed)), 5);
  options.later = 1;
  expectFailure(open(), "a member is set that this version of Allot does not have");
  options.known.size = offsetof(AllotSessionOptions, seed);
  EXPECT_EQ(valueOf(valueOf(open()).counter(AllotCounterSeed)), 0);
  options.known.size = 0;
  expectFailure(open(), "options: their size is 0");
}

TEST_F(Api, SaysWhetherBadDataChangedTheWeights) {
  Session embedding = valueOf(Session::open(valueOf(compileText("m.ir", R"(
parameter @table: f32[2] = f32[1.0,2.0]
graph @model(%i: i64[B]) {
  %table = read {name = "table"}
  %twice = add %i, %i
  %ok = check_range %twice {min = 0, max = 1, subject = "index", remedy = "mend it"}
  %y = gather %table, %twice {axis = 0}
  return %y as "y"
})",
                                                                {"--cluster", "cpu:1", "--loss", "mse"}))));
  int64_t index = 1;
  Tensors inputs = {{"i", &index, {1}}, {"target", zeroValues.data(), {1}}};
  expectFailure(embedding.run("infer", inputs), "2 is outside");
  expectFailure(valueOf(embedding.start("train", inputs)).wait(), "already changed", AllotBadUpdate);
  index = 0;
  EXPECT_TRUE(succeeded(embedding.run("train", inputs)));
}

TEST_F(Api, RefusesAPlanThatWillNotFit) {
  Plan plan = valueOf(compileText("m.ir", "graph @model(%x: f32[B,1000000]) {\n %y = exp %x\n return %y\n}",
                                  {"--cluster", "cpu:1", "--batch", "4000000", "--memory", "100000GiB"}));
  expectFailure(Session::open(plan), "the plan does not fit", AllotOutOfMemory);
}

TEST_F(Api, AForkedChildIsToldAndDoesNotHang) {
  pid_t child = fork();
  if (child == 0) {
    Status status = session.run("infer", {ones});
    session = Session(nullptr);
    _exit(status.code() == AllotSessionLost && status.message().find("forked") != std::string::npos ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Api, PrintsNothingAndLeavesSignalsAlone) {
  Folder folder;
  std::signal(SIGCHLD, SIG_IGN);
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  Result<std::string> explanation = explain(linearPlan());
  Status missing = compile({"missing.onnx"}),
         saved = session.save(AllotFileCheckpoint, folder / "checkpoint");
  train();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(std::signal(SIGCHLD, SIG_DFL), SIG_IGN);
  EXPECT_THAT(valueOf(explanation), HasSubstr("Predicted"));
  expectFailure(missing, "missing.onnx");
  EXPECT_TRUE(succeeded(saved));
  for (int number = 1; number < SIGSYS; ++number) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << "signal " << number;
  }
}

} // namespace
} // namespace allot::test
