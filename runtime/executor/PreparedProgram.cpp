#include "runtime/executor/PreparedProgram.h"

#include "ir/plan/Printer.h"
#include "ir/plan/Transfer.h"
#include "ir/plan/Views.h"
#include "runtime/executor/Waits.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::runtime {
namespace {

plan::Kernel fillWithZeros(const plan::View &dense, ElementType type) {
  plan::Store store{.access = {.affine = {.offset = dense.offset, .strides = {1}}}};
  return {.operands = {{dense.buffer, type}},
          .loops = {plan::elementCount(dense.extents)},
          .parallelCount = 1,
          .instructions = {{.kind = plan::Instruction::Constant, .type = type, .constant = {.type = type}}},
          .stages = {{.stores = {store}}}};
}

bool hasPoints(const plan::Kernel &kernel, const plan::Binding &binding) {
  return llvm::all_of(llvm::ArrayRef(kernel.loops).take_front(kernel.parallelCount),
                      [&](const plan::Size &extent) { return extent.evaluate(binding) > 0; });
}

/// Rewrites a bound step that is no kernel, so that backends never meet an empty sum. Returns false if it has
/// nothing to do.
bool simplify(plan::Step &step, const Addresses &addresses) {
  // These are the extents of whole tensors, so all members agree.
  if (const auto *collective = std::get_if<plan::Collective>(&step.work))
    return llvm::any_of(collective->conversions, [](const plan::Conversion &conversion) {
      return plan::elementCount(conversion.from.extents) > 0;
    });
  if (const auto *call = std::get_if<plan::Call>(&step.work))
    return llvm::any_of(call->results,
                        [](const plan::View &result) { return plan::elementCount(result.extents) > 0; });

  const auto *matmul = std::get_if<plan::Matmul>(&step.work);
  const auto *convolution = std::get_if<plan::Convolution>(&step.work);
  const plan::View &result = matmul ? matmul->result : convolution->result();
  if (plan::elementCount(result.extents) == 0)
    return false;
  auto operands = matmul ? std::array{&matmul->lhs, &matmul->rhs, &result}
                         : std::array{&convolution->input, &convolution->filter, &convolution->output};
  if (llvm::any_of(operands, [](const plan::View *view) { return plan::elementCount(view->extents) == 0; }))
    step.work = fillWithZeros(result, addresses.buffer(result.buffer).type);
  return true;
}

Queue queueOf(const plan::Step &step) {
  const auto *collective = std::get_if<plan::Collective>(&step.work);
  return collective && !plan::staysLocal(*collective) ? Queue::Communication : Queue::Compute;
}

} // namespace

Status awaitOnHost(Device &device, Event &event, const Activity &activity) {
  Status status;
  pollUntil([&] {
    bool complete = false;
    status = activity.checkRunning();
    if (status.ok())
      status = device.poll(event, complete);
    return complete || !status.ok();
  });
  return status;
}

Status PreparedProgram::prepare(const Addresses &addresses, const plan::RunSizes &sizes, Activity &activity) {
  std::vector<QueuedWork> work = {{.isBarrier = true}};
  operations.push_back({.description = "the start of the run"});
  KernelBinding binding{.run = sizes.on(deviceIndex, addresses.plan.splits),
                        .largest = {addresses.plan.maxBatch, deviceIndex, addresses.plan.splits}};
  for (auto [index, symbolic] : llvm::enumerate(addresses.program.steps)) {
    if (!llvm::is_contained(symbolic.devices, deviceIndex))
      continue;
    const auto *kernel = std::get_if<plan::Kernel>(&symbolic.work);
    plan::Step step = kernel ? plan::Step() : plan::bind(symbolic, binding.run);
    if (kernel ? !hasPoints(*kernel, binding.run) : !simplify(step, addresses))
      continue;
    operations.push_back({.description = plan::describeStep(addresses.program, index),
                          .queue = queueOf(step),
                          .step = static_cast<int>(index),
                          .isSetup = std::cmp_less(index, addresses.program.setupStepCount)});
    Operation &operation = operations.back();
    activity.begin(operation.description.c_str(), operation.kind());
    ALLOT_CHECK(activity.checkRunning());
    ALLOT_CHECK(kernel ? device.prepareKernel(symbolic, binding, addresses, operation.launch)
                       : device.prepare(step, addresses, operation.launch));
    work.push_back({operation.queue, {addresses.plan, addresses.program, symbolic, deviceIndex}});
  }
  work.push_back({.isBarrier = true});
  operations.push_back({.description = "the end of the run"});

  activity.begin("preparing its queues", Activity::Alone);
  if (hasEvents) {
    for (auto [operation, wait] : llvm::zip_equal(operations, deriveWaits(work)))
      operation.waitsFor = wait;
    ALLOT_CHECK(createEvents());
  }
  return {};
}

Status PreparedProgram::finishPreparing(Activity &activity) {
  activity.begin("compiling its kernels", Activity::Alone);
  ALLOT_CHECK(device.finishPreparing());
  return traces ? Status{} : combineLaunches();
}

Status PreparedProgram::rehearse(Activity &activity) {
  for (const Operation &operation : operations)
    if (operation.queue == Queue::Communication) {
      activity.begin(operation.description.c_str(), Activity::WithOthers);
      ALLOT_CHECK(device.rehearse(*operation.launch));
    }
  return {};
}

Status PreparedProgram::createEvents() {
  // Every collective has an event, so that the host can tell which one is stuck.
  std::vector<bool> needed(operations.size());
  for (auto [index, operation] : llvm::enumerate(operations)) {
    needed[index] = operation.queue == Queue::Communication || index + 1 == operations.size();
    if (operation.waitsFor)
      needed[*operation.waitsFor] = true;
  }
  for (auto [index, operation] : llvm::enumerate(operations))
    if (needed[index])
      for (std::unique_ptr<Event> &event : operation.events)
        ALLOT_CHECK(device.createEvent(event));
  for (Operation &operation : operations)
    for (Instant &instant : llvm::concat<Instant>(operation.begins, operation.ends))
      if (traces && operation.launch)
        ALLOT_CHECK(device.createTimedEvent(instant.event));
  return {};
}

Status PreparedProgram::combineLaunches() {
  auto computes = [&](size_t index) {
    return operations[index].launch && !operations[index].isSetup &&
           operations[index].queue == Queue::Compute;
  };
  for (size_t first = 0; first < operations.size(); first += operations[first].combinedCount) {
    if (!computes(first))
      continue;
    std::vector<Launch *> launches = {operations[first].launch.get()};
    for (size_t next = first + 1;
         computes(next) && !operations[next].waitsFor && !operations[next - 1].events[0]; ++next)
      launches.push_back(operations[next].launch.get());
    if (launches.size() > 1)
      ALLOT_CHECK(device.combine(launches, operations[first].combined));
    if (operations[first].combined)
      operations[first].combinedCount = launches.size();
    else
      first += launches.size() - 1;
  }
  return {};
}

Status PreparedProgram::submit(int slot, bool setsUp, Activity &activity) {
  for (size_t index = 0; index < operations.size(); ++index) {
    Operation &operation = operations[index];
    if (onHost && operation.waitsFor && operation.queue == Queue::Compute) {
      const Operation &awaited = operations[*operation.waitsFor];
      activity.begin(awaited.description.c_str(), Activity::WithOthers);
      ALLOT_CHECK(device.await(operation.queue, *awaited.events[slot]));
    }
    // A device with queues blocks here only when one is full, which may be behind a collective.
    activity.begin(operation.description.c_str(), onHost ? operation.kind() : Activity::WithOthers);
    ALLOT_CHECK(activity.checkRunning());
    if (!onHost && operation.waitsFor)
      ALLOT_CHECK(device.await(operation.queue, *operations[*operation.waitsFor].events[slot]));
    if (operation.launch) {
      ALLOT_CHECK(mark(operation.queue, operation.begins[slot]));
      if (setsUp || !operation.isSetup)
        ALLOT_CHECK(
            device.submit(operation.queue, operation.combined ? *operation.combined : *operation.launch));
      ALLOT_CHECK(mark(operation.queue, operation.ends[slot]));
    }
    index += operation.combinedCount - 1;
    if (Event *event = operations[index].events[slot].get())
      ALLOT_CHECK(device.record(operation.queue, *event));
  }
  return traces && onHost ? readMarks(slot) : Status{};
}

Status PreparedProgram::await(int slot, Activity &activity) {
  // All that an operation waits for comes before it, so it is the one at fault if it does not complete.
  for (const Operation &operation : operations)
    if (Event *event = operation.events[slot].get()) {
      activity.begin(operation.description.c_str(), operation.kind());
      ALLOT_CHECK(awaitOnHost(device, *event, activity));
    }
  return traces ? readMarks(slot) : Status{};
}

Status PreparedProgram::mark(Queue queue, Instant &instant) {
  if (instant.event)
    return device.record(queue, *instant.event);
  if (traces)
    instant.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  return {};
}

Status PreparedProgram::readMarks(int slot) {
  Event *origin = nullptr;
  for (Operation &operation : operations)
    for (Instant *instant : {&operation.begins[slot], &operation.ends[slot]})
      if (instant->event) {
        origin = origin ? origin : instant->event.get();
        ALLOT_CHECK(device.secondsBetween(*origin, *instant->event, instant->seconds));
      }
  return {};
}

void PreparedProgram::appendTrace(int slot, std::vector<StepSpan> &spans) const {
  for (const Operation &operation : operations)
    if (operation.launch && !operation.isSetup)
      spans.push_back({deviceIndex, operation.step, operation.queue == Queue::Communication,
                       operation.begins[slot].seconds, operation.ends[slot].seconds});
}

} // namespace allot::runtime
