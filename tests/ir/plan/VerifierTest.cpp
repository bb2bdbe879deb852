#include "ir/plan/Verifier.h"

#include "ir/plan/Printer.h"
#include "tests/ir/plan/PlanBuilder.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {
using namespace plan;
using testing::HasSubstr;

/// Names for the parts of the sample plan, which each case breaks in one way.
class VerifierTest : public testing::Test {
protected:
  template <class Work> Work &work(int program, int step) {
    return std::get<Work>(plan.programs[program].steps[step].work);
  }
  Program &train() { return plan.programs[0]; }
  Program &infer() { return plan.programs[1]; }
  Matmul &predict() { return work<Matmul>(0, 0); }
  Kernel &subtract() { return work<Kernel>(0, 1); }
  Collective &allReduce() { return work<Collective>(0, 3); }
  Conversion &conversion() { return allReduce().conversions[0]; }
  Kernel &loss() { return work<Kernel>(0, 4); }
  Convolution &edges() { return work<Convolution>(1, 0); }
  Kernel &pick() { return work<Kernel>(1, 1); }
  Distributed &home() { return plan.variables[0].home; }

  void expectRefused(const char *message) {
    EXPECT_THAT(messageOf(verify(plan)), HasSubstr(message));
    plan = samplePlan(2);
  }

  Plan plan = samplePlan(2);
};

#define EXPECT_REFUSED(change, message) ((change), expectRefused(message))

TEST_F(VerifierTest, AcceptsTheSampleAtEveryBatch) {
  for (int devices : {1, 2, 5}) {
    plan = samplePlan(devices);
    EXPECT_EQ(messageOf(verify(plan)), "");
    for (const Program &program : plan.programs)
      for (int64_t batch = 1; batch <= plan.maxBatch; ++batch)
        EXPECT_EQ(messageOf(verifyAtBatch(plan, program, batch)), "");
  }
}

TEST_F(VerifierTest, ChecksWhatIsKeptFromRunToRun) {
  EXPECT_REFUSED(train().setupStepCount = 99, "program 'train' has no 99 setup steps");
  EXPECT_REFUSED(train().setupStepCount = -1, "program 'train' has no -1 setup steps");
  EXPECT_REFUSED(infer().setupStepCount = 1, "a setup step reads what may change from run to run");
  EXPECT_REFUSED(train().steps[0].keptBytes = 16,
                 "step 0 (matmul 'predict'): it keeps weights that may change");
  EXPECT_REFUSED(train().steps[1].keptBytes = 16, "it keeps weights that may change");
  EXPECT_REFUSED(infer().steps[0].keptBytes = -1, "the size of its kept weights is out of range");
}

TEST_F(VerifierTest, ChecksLoops) {
  // The first step of `infer` writes one of its outputs, and the second the other.
  auto loop = [&]() -> Loop & {
    infer().microBatchRows = 2;
    int end = static_cast<int>(infer().steps.size());
    return infer().loops.emplace_back(Loop{{{.begin = 0, .end = 1}, {.begin = 1, .end = end}}});
  };
  loop();
  EXPECT_REFUSED(infer().microBatchRows = 0, "has loops, and no micro-batches");
  EXPECT_REFUSED(infer().microBatchRows = 9, "micro-batches of 9 rows are out of range");
  EXPECT_REFUSED(infer().microBatchRows = 2,
                 "step 0 (convolution 'edges'): depends on the batch, and is in no loop");
  EXPECT_REFUSED((loop(), infer().name = "forward"),
                 "keeps its activations, so it cannot have micro-batches");
  EXPECT_REFUSED(loop().sections.clear(), "loop 0: has no section");
  EXPECT_REFUSED(loop().stageCount = 3, "its number of stages or of chunks is out of range");
  EXPECT_REFUSED((loop(), loop()), "loop 1: starts before step");
  EXPECT_REFUSED(loop().sections[1].begin = 0, "section 1 does not hold the steps from 1 on");
  EXPECT_REFUSED(loop().sections[1].end = 99, "section 1 does not hold the steps from 1 on");
  EXPECT_REFUSED(loop().sections[0].tick = 3, "the tick of section 1 is out of order");
  EXPECT_REFUSED(loop().sections[0].chunk = 1, "the stage or the chunk of section 0 does not exist");
  EXPECT_REFUSED(loop().sections[0].kind = Section::Kind{9}, "unknown kind of section 9");
  EXPECT_REFUSED((loop(), infer().inputs[0].signature.shape[0] += 1), "'x' cannot be cut into micro-batches");
  EXPECT_REFUSED((loop(),
                  infer().outputs[0].value.buffer.index = static_cast<int>(infer().arena.buffers.size()),
                  infer().arena.buffers.push_back(infer().arena.buffers[edges().output.buffer.index])),
                 "no section writes 'edges'");
  EXPECT_REFUSED(infer().arena.buffers[0].slotCount = 0, "cannot have 0 slots");
  EXPECT_REFUSED(plan.store.buffers[0].slotCount = 2, "cannot have 2 slots");
  EXPECT_REFUSED(infer().arena.buffers[0].slotCount = 99, "do not fit");

  train().microBatchRows = 2;
  train().loops = {
      {{{.begin = 0, .end = 1}, {.begin = 1, .end = static_cast<int>(train().steps.size()), .tick = 12}}}};
  expectRefused("has 1 slots for 3 micro-batches in flight");
}

TEST_F(VerifierTest, KeepsBf16ToWhatBackendsDo) {
  using enum ElementType;
  auto castTo = [](ElementType type, int value) {
    return Instruction{.kind = Instruction::Apply, .type = type, .op = ScalarOp::Cast, .arguments = {value}};
  };
  EXPECT_REFUSED(plan.programs[0].inputs[0].signature.type = BF16,
                 "only a variable or a temporary can be bf16");
  EXPECT_REFUSED(pick().instructions[2] = castTo(BF16, 0), "bf16 is cast only to and from f32");
  EXPECT_REFUSED(loss().instructions[1] = castTo(F16, 0), "f16 is cast only to f32");
  EXPECT_REFUSED(loss().instructions[1] = castTo(BF16, 0), "bf16 cannot be reduced");
}

TEST_F(VerifierTest, ChecksThePlanAndItsMemory) {
  EXPECT_REFUSED(plan.backend = "../x", "unknown backend '../x'");
  EXPECT_REFUSED(plan.deviceOrdinals.clear(), "a plan needs devices");
  EXPECT_REFUSED(plan.maxBatch = 0, "the largest batch, 0, is out of range");
  EXPECT_REFUSED(plan.precision = Precision{9}, "unknown precision 9");
  EXPECT_REFUSED(plan.splits[0].batchPower = 99, "split 0: its number of parts is out of range");
  EXPECT_REFUSED(plan.splits[0].group.devices.clear(), "names no device");
  EXPECT_REFUSED(plan.splits[0].group.devices[1] = 2, "there is no device 2");
  EXPECT_REFUSED(plan.splits[0].group.devices[1] = 0, "names device 0 twice");
  EXPECT_REFUSED(plan.splits[0].group.weights.assign(2, 0), "needs a weight from 1 to 65536");
  EXPECT_REFUSED(plan.splits[0].group.columns = 2, "its devices form no grid of 2 columns");
  EXPECT_REFUSED(plan.splits[0].over = GridAxis::Within, "unknown axis of its group 2");
  EXPECT_REFUSED(plan.store.sizeBytes.pop_back(), "the store needs a valid size for each device");
  EXPECT_REFUSED(plan.store.buffers[0].onDevice.pop_back(),
                 "buffer s0: needs one allocation for each device");
  EXPECT_REFUSED(plan.store.buffers[0].onDevice[1].offsetBytes = 4, "is not aligned on device 1");
  EXPECT_REFUSED(plan.store.buffers[2].onDevice[0].sizeBytes = INT64_MAX,
                 "do not fit in the 768 of device 0");
  EXPECT_REFUSED(plan.store.buffers[1].onDevice[0].offsetBytes = 0, "buffers s0 and s1 overlap on device 0");
  EXPECT_REFUSED(train().arena.buffers[0].type = ElementType{9}, "buffer a0: unknown element type 9");
  EXPECT_REFUSED(infer().name = "train", "two programs are named 'train'");
}

TEST_F(VerifierTest, ChecksVariablesInputsAndOutputs) {
  EXPECT_REFUSED(plan.variables[1].signature.name = "w", "variable 'w': the name is used twice");
  EXPECT_REFUSED(plan.variables[0].initial = Blob::copyOf("abc", 3), "its initial value has 3 bytes, not 16");
  EXPECT_REFUSED(plan.variables[0].signature.shape = {5}, "has shape [5], but is held as [4]");
  EXPECT_REFUSED(plan.variables[0].signature.shape = {PlanBuilder::batch()},
                 "its shape depends on the batch");
  EXPECT_REFUSED(plan.variables[0].signature.type = ElementType::I64, "buffer s0 holds f32, not i64");
  EXPECT_REFUSED(home().buffer.space = Space::Arena, "there is no buffer a0");
  EXPECT_REFUSED(home().order = {1}, "its order does not list each axis once");
  EXPECT_REFUSED(home().state = Distributed::Partial, "cannot be partial");
  EXPECT_REFUSED(home().state = Distributed::Tiled, "tiles need a grid");
  EXPECT_REFUSED(home().extents = {-4}, "the extents [-4] are negative or too large");
  EXPECT_REFUSED(train().inputs[0].copies[0].axis = 2, "input 'x': there is no axis 2 to split");
  EXPECT_REFUSED(train().inputs[0].signature.shape[0] = subtract().loops[0], "depend on more than the batch");
  EXPECT_REFUSED(train().inputs[2].signature.shape = {2}, "input '$lr': must be one f32");
  EXPECT_REFUSED(plan.maxBatch = 9,
                 "input 'x': touches elements 0 to 19 of buffer a0, which has 16 on device 0");
  EXPECT_REFUSED(infer().checks[0].buffer.index = 0, "check 0: buffer a0 holds f32, not i64");
}

TEST_F(VerifierTest, ChecksStepsAndCollectives) {
  EXPECT_REFUSED(std::swap(train().steps[0].devices[0], train().steps[0].devices[1]),
                 "program 'train': step 0 (matmul 'predict'): its devices are not in ascending order");
  EXPECT_REFUSED(train().steps[0].scratchBytes = -1, "its scratch size is out of range");
  EXPECT_REFUSED(predict().lhs.offset = Size::of({Size::Symbol::ShardBegin, 5}),
                 "a split that does not exist");
  EXPECT_REFUSED(predict().result.buffer.index = 1, "writes over the input 'y'");
  EXPECT_REFUSED(train().arena.buffers[5] = train().arena.buffers[4],
                 "buffers a5 and a4 overlap on device 0");
  EXPECT_REFUSED(allReduce().kind = CollectiveKind{40},
                 "(collective 'convert'): unknown kind of collective 40");
  EXPECT_REFUSED(allReduce().conversions.clear(), "has no conversion");
  EXPECT_REFUSED(train().steps[3].devices = {0}, "its devices are not the members of its two groups");
  EXPECT_REFUSED(conversion().to.extents = {3}, "its sides differ in extents or order");
  EXPECT_REFUSED(conversion().to.buffer = conversion().from.buffer, "its sides share a buffer");
  EXPECT_REFUSED(conversion().from.reduction = ReduceKind::Min,
                 "source: a partial tensor is a sum or a maximum");
  EXPECT_REFUSED((conversion().to.state = Distributed::Partial, conversion().to.reduction = ReduceKind::Max),
                 "a partial destination must be a sum");
  EXPECT_REFUSED(allReduce().conversions.push_back({conversion().to, conversion().from}),
                 "conversion 1: its groups or states differ");
  EXPECT_REFUSED(conversion().to.extents = conversion().from.extents = {Size::of({Size::Symbol::ShardBegin})},
                 "its extents differ between devices");
  EXPECT_REFUSED(conversion().to.extents = conversion().from.extents = {5}, "touches elements 0 to 4");
}

TEST_F(VerifierTest, ChecksLibraryCalls) {
  EXPECT_REFUSED(predict().lhs.strides.pop_back(), "lhs: has 3 extents and 2 strides, not 3 of each");
  EXPECT_REFUSED(predict().rhs.buffer = predict().result.buffer, "the rhs shares the result's buffer");
  EXPECT_REFUSED(predict().rhs.offset = 1, "rhs: touches elements 1 to 4 of buffer s0");
  EXPECT_REFUSED(predict().rhs.strides[1] = -1, "has a negative stride");
  EXPECT_REFUSED(predict().lhs.strides[1] = 2, "are neither row-major nor column-major");
  EXPECT_REFUSED(predict().rhs.extents[1] = 3, "[1,4,4] times [1,3,1] does not give [1,4,1]");
  EXPECT_REFUSED(predict().result.strides[1] = 0, "are not dense and row-major");
  EXPECT_REFUSED(predict().epilogue.bias = predict().rhs, "the bias has 4 elements, not 1");
  EXPECT_REFUSED(predict().epilogue.bias = predict().result, "the bias shares the result's buffer");
  EXPECT_REFUSED((predict().lhs.extents[2] = predict().rhs.extents[1] = 0, predict().epilogue.relu = true),
                 "an empty sum cannot have an epilogue");
  EXPECT_REFUSED(edges().strides.clear(), "has 0 spatial dimensions");
  EXPECT_REFUSED(edges().dilations = {0}, "a stride, dilation or padding is missing or out of range");
  EXPECT_REFUSED(edges().direction = Convolution::BackwardData, "only a forward convolution has an epilogue");
  EXPECT_REFUSED(edges().padEnd = {1}, "input [4,1,4] and filter [1,1,2] do not give output [4,1,3]");
  EXPECT_REFUSED(edges().input.strides[0] = 3, "are not dense and channels-last");
}

TEST_F(VerifierTest, ChecksTheStructureOfKernels) {
  EXPECT_REFUSED(loss().loops.resize(65), "has more than 64 loops");
  EXPECT_REFUSED(loss().parallelCount = 2, "2 of its 1 loops are parallel");
  EXPECT_REFUSED(loss().instructions[1].arguments[0] = 1,
                 "instruction %1: uses %1, which is not defined before it");
  EXPECT_REFUSED(loss().instructions[1].arguments.pop_back(), "mul takes 2 arguments, not 1");
  EXPECT_REFUSED(loss().instructions[1].op = ScalarOp::And, "and does not take f32");
  EXPECT_REFUSED(loss().instructions[1].op = ScalarOp::Less, "has type f32, but gives bool");
  EXPECT_REFUSED(loss().instructions[1].op = ScalarOp{200}, "unknown operation 200");
  EXPECT_REFUSED(loss().instructions[0].access.operand = 2, "there is no operand 2");
  EXPECT_REFUSED(loss().instructions[0].type = ElementType::F64, "operand 0 holds f32, not f64");
  EXPECT_REFUSED(loss().instructions[0].access.affine.strides.clear(), "has 0 strides for 1 loops");
  EXPECT_REFUSED(loss().instructions[2].arguments.clear(), "a reduction takes one argument");
  EXPECT_REFUSED(loss().stages[0].reductions.clear(), "no stage computes this reduction");
  EXPECT_REFUSED(loss().stages[1].reductions = {2},
                 "stage 1 lists %2, which is not a reduction or is listed twice");
  EXPECT_REFUSED(loss().stages[0].loops = {1}, "loop 1 is missing, parallel or listed twice");
  EXPECT_REFUSED(loss().stages[1].stores[0].value = 1, "stage 1: depends on loop 0, which it does not run");
  EXPECT_REFUSED(loss().stages[0].stores = loss().stages[1].stores, "uses a reduction that stage 0 computes");
  EXPECT_REFUSED(subtract().stages.emplace_back(),
                 "operand 0 is also loaded, so only the last stage may store it");
  EXPECT_REFUSED(pick().instructions[4].arguments[1] = 1, "less mixes i64 and f32");
  EXPECT_REFUSED(pick().instructions[5].arguments[0] = 0, "the condition is not bool");
  EXPECT_REFUSED(pick().instructions[6].arguments = {4}, "bool cannot be reduced");
  EXPECT_REFUSED(pick().instructions[2].arguments = {0}, "takes no arguments");
  EXPECT_REFUSED(pick().instructions[2].access.checked.resize(1), "only a load has checked indices");
  EXPECT_REFUSED(pick().instructions[1].access.checked.resize(65), "has more than 64 checked indices");
  EXPECT_REFUSED((pick().instructions[2] = {.type = ElementType::U8, .constant = {ElementType::U8, 0, 300}}),
                 "300 does not fit in u8");
  EXPECT_REFUSED(pick().stages[0].stores[0].access.checked = {{.index = 1}}, "the index %1 is not i64");
  EXPECT_REFUSED(pick().stages[1].stores[0].accumulate = true, "only floats can be accumulated");
}

TEST_F(VerifierTest, ChecksTheRangesOfKernels) {
  EXPECT_REFUSED(loss().instructions[0].access.affine.strides = {-1},
                 "instruction %0: touches elements -3 to 0");
  EXPECT_REFUSED(loss().instructions[0].access.affine.strides = {INT64_MAX},
                 "touches elements 0 to 9223372036854775807");
  EXPECT_REFUSED(loss().stages[1].stores[0].access.affine.offset = 1,
                 "stage 1: store 0: touches elements 1 to 1");
  EXPECT_REFUSED(loss().loops = {-1}, "negative or too large");
  EXPECT_REFUSED(pick().instructions[1].access.checked[0].extent = 5, "touches elements 0 to 4 of buffer s0");
  EXPECT_REFUSED(pick().instructions[1].access.checked[0].stride = -1,
                 "a checked index has a negative stride");
  EXPECT_REFUSED(subtract().stages[0].stores[0].access.affine.strides = {0}, "stores to one element");
  loss().stages.pop_back();
  loss().loops = {int64_t{1} << 32};
  loss().instructions[2].type = ElementType::I32;
  EXPECT_REFUSED(loss().instructions[2].reduction = ReduceKind::ArgMax,
                 "the positions of %2 do not fit in i32");
}

TEST_F(VerifierTest, FindsWhatOnlyASmallerBatchBreaks) {
  loss().instructions[0].access.affine.offset = 8 - PlanBuilder::batch();
  EXPECT_EQ(messageOf(verify(plan)), "");
  EXPECT_THAT(
      messageOf(verifyAtBatch(plan, train(), 2)),
      HasSubstr(
          "program 'train' at batch 2: step 4 (kernel 'loss'): instruction %0: touches elements 6 to 6"));
  train().outputs[0].signature.shape = {9 - PlanBuilder::batch()};
  EXPECT_THAT(messageOf(verifyAtBatch(plan, train(), 2)), HasSubstr("is larger than at the largest batch"));
}

TEST_F(VerifierTest, PrintsThePlan) {
  std::string text;
  llvm::raw_string_ostream out(text);
  print(plan, out);
  EXPECT_THAT(text, HasSubstr("parameter \"w\": f32[4] in s0[4] {0,1}\n"));
  EXPECT_THAT(text, HasSubstr(R"(step 3: all_reduce {0,1} "convert"
  a4[4] partial(sum) {0,1} -> a5[4] {0,1}
step 4: kernel {0,1} "loss" loops=[1*size0] parallel=0
  %0: f32 = load a3[i0]
  %1: f32 = mul %0,%0
  %2: f32 = reduce sum %1
  stage (i0) reduces %2
  stage ()
    a6[0] = %2
)"));
  EXPECT_THAT(text, HasSubstr("%1: f32 = load s0[(%0<4)]"));
}

} // namespace
} // namespace allot::test
