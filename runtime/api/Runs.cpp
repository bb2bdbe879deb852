#include "ir/plan/Views.h"
#include "ir/support/Names.h"
#include "ir/support/ProgramName.h"
#include "runtime/api/CallerTensor.h"
#include "runtime/api/Sessions.h"
#include "runtime/executor/InputChecks.h"
#include "runtime/transfer/CallerMemory.h"

#include <llvm/ADT/STLExtras.h>

using namespace allot;
using namespace allot::api;

/// All that can be done without the session is done on the caller's thread, outside the queue.
struct AllotRun {
public:
  explicit AllotRun(std::shared_ptr<OpenSession> open)
      : open(std::move(open)), job(Job::Run, [this](Session &session) { return begin(session); }) {
    job.end = [this](llvm::Expected<const TensorMap &> lent) { return end(std::move(lent)); };
  }
  AllotRun(const AllotRun &) = delete;
  AllotRun &operator=(const AllotRun &) = delete;

  llvm::Error bind(llvm::StringRef name, llvm::ArrayRef<CallerTensor> givenInputs,
                   const AllotCallOptions &options) {
    ALLOT_ASSIGN(std::vector<CallerTensor> buffers,
                 readTensors(options.outputs, options.outputCount, "output"));
    ALLOT_ASSIGN(gpu, open->gpus.find({givenInputs, buffers}));
    job.callsCuda = gpu != nullptr;
    stream = options.stream;
    for (const CallerTensor &input : givenInputs)
      inputs[input.name] = input.packed();
    ALLOT_ASSIGN(program, runtime::findProgram(*open->plan, name));
    for (const CallerTensor &input : givenInputs)
      if (!input.gpu)
        ALLOT_TRY(open->preprocessor.apply(*program, input.name, inputs[input.name]));
    plan::RunSizes sizes;
    if (options.forward) {
      ALLOT_TRY(bindForward(*options.forward));
      sizes = differentiated->sizes;
      ALLOT_TRY(runtime::checkInputs(*program, inputs, sizes));
    } else {
      ALLOT_ASSIGN(program, runtime::chooseVariant(*open->plan, *program, inputs));
      ALLOT_ASSIGN(sizes, runtime::deriveSizes(*open->plan, *program, inputs));
    }
    ALLOT_TRY(bindOutputs(buffers, sizes));
    return bindGpuInputs(givenInputs);
  }

  const std::shared_ptr<OpenSession> open;
  Job job;
  std::vector<AllotTensor> published;

private:
  llvm::Error bindForward(const AllotRun &forward) {
    if (programKindOf(program->name) != ProgramName::Backward)
      return userError("program '" + program->name + "'", "it takes no forward run",
                       "give one only to a backward program");
    if (forward.open != open || !forward.activations)
      return userError("forward", "it is not a run of a forward program in this session",
                       "give the run whose outputs these are the gradients of");
    differentiated = forward.activations;
    program = open->plan->findProgram(differentiated->backward->name);
    return llvm::Error::success();
  }

  llvm::Error startOn(Session &session, const runtime::CallerMemory *memory) {
    if (differentiated)
      return session.startBackward(*std::exchange(differentiated, nullptr), inputs, memory);
    return session.startForward(program->name, inputs, memory).moveInto(activations);
  }

  llvm::Error bindOutputs(llvm::ArrayRef<CallerTensor> buffers, const plan::RunSizes &sizes) {
    std::vector<std::string> names;
    for (const plan::Output &output : program->outputs) {
      const plan::Signature &signature = output.signature;
      names.push_back(signature.name);
      const auto *buffer = std::ranges::find(buffers, signature.name, &CallerTensor::name);
      if (buffer != buffers.end())
        ALLOT_TRY(runtime::checkTensor(buffer->view(), signature, sizes, "output"));
      outputs.push_back(buffer != buffers.end() ? *buffer : allocate(signature, sizes));
    }
    for (const CallerTensor &buffer : buffers)
      if (!llvm::is_contained(names, buffer.name))
        return userError("output '" + buffer.name + "'",
                         "the program '" + program->name + "' has no such output",
                         "choose from " + quotedList(names));
    for (CallerTensor &output : outputs)
      published.push_back({output.name.c_str(), output.dlpack()});
    return llvm::Error::success();
  }

  CallerTensor allocate(const plan::Signature &signature, const plan::RunSizes &sizes) {
    CallerTensor tensor{.name = signature.name, .type = signature.type};
    llvm::append_range(tensor.shape, plan::valuesOf(plan::atBatch(signature.shape, sizes)));
    tensor.strides = denseStridesOf(tensor.shape);
    tensor.sizeBytes = llvm::product_of(tensor.shape, sizeInBytes(tensor.type));
    tensor.address = ownElements.emplace_back(allocateElements(tensor.sizeBytes)).get();
    return tensor;
  }

  llvm::Error bindGpuInputs(llvm::ArrayRef<CallerTensor> given) {
    for (const plan::Input &input : program->inputs) {
      const auto *tensor = std::ranges::find(given, input.signature.name, &CallerTensor::name);
      if (tensor == given.end() || !tensor->gpu)
        continue;
      if (input.bounds.empty() || !hasBackwardPass(program->name)) {
        gpuInputs.push_back(*tensor);
        continue;
      }
      // Only the host can find a bad label before it has changed the weights.
      Job fetch(Job::AfterRuns,
                [&](Session &) { return download(*gpu, *tensor, stream).moveInto(inputs[tensor->name]); });
      fetch.callsCuda = true;
      ALLOT_TRY(errorOf(open->queue.perform(fetch)));
    }
    return llvm::Error::success();
  }

  llvm::Error addAddresses(llvm::ArrayRef<CallerTensor> tensors,
                           llvm::StringMap<uint8_t *> &addresses) const {
    for (const CallerTensor &tensor : tensors)
      if (tensor.gpu) {
        ALLOT_TRY(checkAddress(*gpu, tensor));
        addresses[tensor.name] = tensor.address;
      }
    return llvm::Error::success();
  }

  /// Gradients are as large as the weights, so they are not copied twice. A backward run has no checks, and
  /// so cannot be refused after it has written them.
  bool isFilledByDevices(const CallerTensor &output) const {
    return !output.gpu && output.isDense && programKindOf(program->name) == ProgramName::Backward;
  }

  llvm::Error begin(Session &session) {
    std::vector<void *> released;
    runtime::CallerMemory memory{.released = &released};
    for (const CallerTensor &output : outputs)
      if (isFilledByDevices(output))
        memory.hostOutputs[output.name] = output.address;
    if (!gpu)
      return startOn(session, &memory);
    ALLOT_TRY(addAddresses(gpuInputs, memory.inputs));
    ALLOT_TRY(addAddresses(outputs, memory.outputs));
    ALLOT_TRY(errorAt("stream", gpu->record(stream, memory.ready)));
    ALLOT_TRY(startOn(session, &memory));
    // The run has started, and must be finished whatever happens now.
    for (void *event : released)
      if (streamStatus.ok())
        streamStatus = gpu->await(stream, event);
    return llvm::Error::success();
  }

  llvm::Error end(llvm::Expected<const TensorMap &> lent) {
    inputs.clear();
    if (!lent)
      return errorOf(
          {hasBackwardPass(program->name) ? AllotBadUpdate : AllotRefused, toString(lent.takeError())});
    for (const CallerTensor &output : outputs)
      if (!output.gpu && !isFilledByDevices(output))
        output.fill(lent->at(output.name).data.bytes().data());
    return errorAt("stream", streamStatus);
  }

  const plan::Program *program = nullptr;
  /// Those that a forward run has made, and those that a backward run needs until it has started.
  std::shared_ptr<const Activations> activations, differentiated;
  TensorMap inputs;
  /// Null unless a tensor is on a GPU.
  runtime::CallerGpu *gpu = nullptr;
  void *stream = nullptr;
  runtime::Status streamStatus;
  std::vector<CallerTensor> gpuInputs;
  /// In the program's order.
  std::vector<CallerTensor> outputs;
  std::vector<std::shared_ptr<uint8_t>> ownElements;
};

static llvm::Error launch(Outcome (SessionQueue::*enqueue)(Job &), AllotSession *session, const char *program,
                          const AllotTensor *inputs, size_t inputCount, const AllotCallOptions *options,
                          AllotRun **result) {
  ALLOT_TRY(requireSession(session));
  ALLOT_TRY(requireArgument(program, "program"));
  ALLOT_ASSIGN(AllotCallOptions settings, readOptions(options));
  ALLOT_ASSIGN(std::vector<CallerTensor> tensors, readTensors(inputs, inputCount, "input"));
  auto run = std::make_unique<AllotRun>(session->open);
  ALLOT_TRY(run->bind(program, tensors, settings));
  ALLOT_TRY(errorOf((session->open->queue.*enqueue)(run->job)));
  if (result)
    *result = run.release();
  return llvm::Error::success();
}

AllotStatus allotRun(AllotSession *session, const char *program, const AllotTensor *inputs, size_t inputCount,
                     const AllotCallOptions *options, AllotRun **run) {
  if (run)
    *run = nullptr;
  return guard(
      [&] { return launch(&SessionQueue::perform, session, program, inputs, inputCount, options, run); });
}

AllotStatus allotStart(AllotSession *session, const char *program, const AllotTensor *inputs,
                       size_t inputCount, const AllotCallOptions *options, AllotRun **run) {
  return guard([&]() -> llvm::Error {
    ALLOT_TRY(requireResult(run, "run"));
    return launch(&SessionQueue::start, session, program, inputs, inputCount, options, run);
  });
}

int allotRunIsDone(AllotRun *run) {
  return !run || run->open->queue.isInherited() || run->open->queue.isDone(run->job);
}

AllotStatus allotRunWait(AllotRun *run, const AllotTensor **outputs, size_t *outputCount) {
  AllotStatus status = guard([&]() -> llvm::Error {
    if (!run)
      return requireArgument(run, "run");
    ALLOT_TRY(requireOwnProcess(*run->open));
    return errorOf(run->open->queue.wait(run->job));
  });
  if (outputs)
    *outputs = status == AllotOk ? run->published.data() : nullptr;
  if (outputCount)
    *outputCount = status == AllotOk ? run->published.size() : 0;
  return status;
}

void allotRunFree(AllotRun *run) {
  if (!run || run->open->queue.isInherited())
    return;
  // A failure that nobody asked about is not this thread's last.
  outcomeOf([&] { return errorOf(run->open->queue.wait(run->job)); });
  delete run;
}
