#include "runtime/executor/PreparedProgram.h"

#include "ir/plan/Loops.h"
#include "ir/plan/Printer.h"
#include "ir/plan/Transfer.h"
#include "ir/plan/Views.h"
#include "ir/plan/Waits.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>

namespace allot::runtime {
namespace {

/// The result of a product over nothing, and the `sums` that a matmul may write beside it, which are fewer.
plan::Kernel fillWithZeros(const plan::View &dense, const std::optional<plan::View> &sums, ElementType type) {
  plan::Store store{.access = {.affine = {.offset = dense.offset, .strides = {1}}}};
  plan::Kernel kernel{
      .operands = {{dense.buffer, type}},
      .loops = {plan::elementCount(dense.extents)},
      .parallelCount = 1,
      .instructions = {{.kind = plan::Instruction::Constant, .type = type, .constant = {.type = type}}},
      .stages = {{.stores = {store}}}};
  if (sums) {
    kernel.operands.push_back({sums->buffer, type});
    kernel.instructions.push_back(
        {.kind = plan::Instruction::Index, .type = ElementType::I64, .access = {.affine = {.strides = {1}}}});
    kernel.stages.front().stores.push_back({.access = {1, {sums->offset, {0}}, {{1, sums->extents[0], 1}}}});
  }
  return kernel;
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
  std::optional<plan::View> sums;
  if (matmul)
    sums = matmul->lhsSums ? matmul->lhsSums : matmul->rhsSums;
  if (llvm::any_of(operands, [](const plan::View *view) { return plan::elementCount(view->extents) == 0; }))
    step.work = fillWithZeros(result, sums, addresses.buffer(result.buffer).type);
  return true;
}

Queue queueOf(const plan::Step &step) {
  const auto *collective = std::get_if<plan::Collective>(&step.work);
  return collective && !plan::staysLocal(*collective) ? Queue::Communication : Queue::Compute;
}

/// For each step, after how many micro-batches it uses the same slots again; 0 if it is not the device's.
std::vector<int64_t> findPeriods(const Addresses &addresses, int device) {
  std::vector<int64_t> periods;
  for (const plan::Step &step : addresses.program.steps) {
    int64_t &period = periods.emplace_back(llvm::is_contained(step.devices, device) ? 1 : 0);
    if (period > 0 && !addresses.program.loops.empty())
      forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse) {
        if (period < plan::maxMicroBatchCount)
          period = std::lcm(period, int64_t{addresses.buffer(id).slotCount});
      });
  }
  return periods;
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

Status PreparedProgram::bindStep(int position, const Addresses &addresses, const plan::RunSizes &sizes,
                                 Activity &activity, const BoundStep *&bound) {
  const plan::Step &symbolic = addresses.program.steps[position];
  KernelBinding binding{
      .run = sizes.on(deviceIndex, addresses.plan.splits),
      .largest = {addresses.plan.rowsAtOnce(addresses.program), deviceIndex, addresses.plan.splits}};
  const auto *kernel = std::get_if<plan::Kernel>(&symbolic.work);
  plan::Step step = kernel ? plan::Step() : plan::bind(symbolic, binding.run);
  if (kernel ? !hasPoints(*kernel, binding.run) : !simplify(step, addresses))
    return {};
  BoundStep &own =
      steps.emplace_back(BoundStep{.description = plan::describeStep(addresses.program, position),
                                   .queue = queueOf(step),
                                   .position = position,
                                   .isSetup = position < addresses.program.setupStepCount});
  bound = &own;
  activity.begin(own.description.c_str(),
                 own.queue == Queue::Compute ? Activity::Alone : Activity::WithOthers);
  ALLOT_CHECK(activity.checkRunning());
  return kernel ? device.prepareKernel(symbolic, binding, addresses, own.launch)
                : device.prepare(step, addresses, own.launch);
}

Status PreparedProgram::prepare(const Addresses &addresses, const plan::RunSizes &sizes,
                                const RunCopies &inputs, const RunCopies &results, Activity &activity) {
  const plan::Program &program = addresses.program;
  std::vector<plan::QueuedWork> work;
  auto append = [&](Operation operation, const plan::Footprint *footprint) {
    work.push_back({operation.queue == Queue::Communication, footprint});
    operations.push_back(std::move(operation));
  };
  auto appendCopies = [&](const RunCopies &copies, const plan::Visit &visit, const char *description) {
    if (const RunCopies::Group *group =
            visit.section ? copies.find(visit.section, visit.microBatch) : nullptr)
      append({.description = description, .copies = group}, &group->footprint);
  };
  struct Instance {
    const BoundStep *step = nullptr;
    plan::Footprint footprint;
  };
  // By position, micro-batch within the period, and rows.
  std::map<std::tuple<int, int64_t, int64_t>, Instance> instances;
  std::vector<int64_t> periods = findPeriods(addresses, deviceIndex);
  plan::RunSizes ownSizes = sizes;

  append({.description = "the start of the run"}, nullptr);
  for (const plan::Visit &visit : plan::visitsOf(program, sizes.batch)) {
    appendCopies(inputs, visit, "loading a micro-batch");
    ownSizes.batch = visit.rows;
    bool startsVisit = true;
    for (int position = visit.begin; position < visit.end; ++position) {
      if (periods[position] == 0)
        continue;
      auto [entry, isNew] =
          instances.try_emplace({position, visit.microBatch % periods[position], visit.rows});
      auto &[step, footprint] = entry->second;
      if (isNew) {
        ALLOT_CHECK(bindStep(position, addresses.inMicroBatch(visit.microBatch), ownSizes, activity, step));
        if (hasEvents)
          footprint = {addresses.plan, program, program.steps[position], deviceIndex, visit.microBatch};
      }
      if (step)
        append({.description = step->description.c_str(),
                .queue = step->queue,
                .step = step,
                .startsVisit = std::exchange(startsVisit, false)},
               &footprint);
    }
    appendCopies(results, visit, "fetching a micro-batch's outputs");
  }
  append({.description = "the end of the run"}, nullptr);

  activity.begin("preparing its queues", Activity::Alone);
  if (hasEvents) {
    for (auto [operation, wait] : llvm::zip_equal(operations, plan::deriveWaits(work)))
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
  for (const BoundStep &step : steps)
    if (step.queue == Queue::Communication) {
      activity.begin(step.description.c_str(), Activity::WithOthers);
      ALLOT_CHECK(device.rehearse(*step.launch));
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
      if (traces && operation.step)
        ALLOT_CHECK(device.createTimedEvent(instant.event));
  return {};
}

Status PreparedProgram::combineLaunches() {
  auto computes = [&](size_t index) {
    const BoundStep *step = operations[index].step;
    return step && !step->isSetup && step->queue == Queue::Compute;
  };
  auto continues = [&](size_t index) {
    return computes(index) && !operations[index].startsVisit && !operations[index].waitsFor &&
           !operations[index - 1].events[0];
  };
  for (size_t first = 0, next = 1; first < operations.size(); first = next++) {
    if (!computes(first))
      continue;
    std::vector<Launch *> launches = {operations[first].step->launch.get()};
    for (; continues(next); ++next)
      launches.push_back(operations[next].step->launch.get());
    if (launches.size() == 1)
      continue;
    auto [entry, isNew] = combinations.try_emplace(launches);
    if (isNew)
      ALLOT_CHECK(device.combine(launches, entry->second));
    if (entry->second) {
      operations[first].combined = entry->second.get();
      operations[first].combinedCount = launches.size();
    }
  }
  return {};
}

Status PreparedProgram::submit(int slot, bool setsUp,
                               llvm::function_ref<Status(const RunCopies::Group &)> copy,
                               Activity &activity) {
  for (size_t index = 0; index < operations.size(); ++index) {
    Operation &operation = operations[index];
    if (onHost && operation.waitsFor && operation.queue == Queue::Compute) {
      const Operation &awaited = operations[*operation.waitsFor];
      activity.begin(awaited.description, Activity::WithOthers);
      ALLOT_CHECK(device.await(operation.queue, *awaited.events[slot]));
    }
    // A device with queues blocks here only when one is full, which may be behind a collective.
    activity.begin(operation.description, onHost ? operation.kind() : Activity::WithOthers);
    ALLOT_CHECK(activity.checkRunning());
    if (!onHost && operation.waitsFor)
      ALLOT_CHECK(device.await(operation.queue, *operations[*operation.waitsFor].events[slot]));
    if (operation.copies)
      ALLOT_CHECK(copy(*operation.copies));
    if (operation.step) {
      ALLOT_CHECK(mark(operation.queue, operation.begins[slot]));
      if (setsUp || !operation.step->isSetup)
        ALLOT_CHECK(device.submit(operation.queue,
                                  operation.combined ? *operation.combined : *operation.step->launch));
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
      activity.begin(operation.description, operation.kind());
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
    if (operation.step && !operation.step->isSetup)
      spans.push_back({deviceIndex, operation.step->position, operation.queue == Queue::Communication,
                       operation.begins[slot].seconds, operation.ends[slot].seconds});
}

} // namespace allot::runtime
