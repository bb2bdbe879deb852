#include "runtime/executor/Executor.h"

#include "ir/plan/Verifier.h"
#include "ir/plan/Views.h"
#include "ir/support/ProgramName.h"
#include "runtime/executor/DeviceSet.h"
#include "runtime/executor/InputChecks.h"
#include "runtime/executor/MicroBatchRows.h"
#include "runtime/transfer/CallerMemory.h"
#include "runtime/transfer/LocalRows.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/BuryPointer.h>

namespace allot::runtime {
namespace {

/// The host's side of one program's runs in one slot.
struct Run {
  RunRequest request;
  /// Keeps the caller's tensors alive while devices read them.
  std::vector<Blob> inputs;
  /// For each input, room for its value if it is a control.
  std::vector<int64_t> controls;
  /// Room for each output at the largest batch.
  std::vector<Blob> outputs;
  std::vector<int64_t> checkValues;
  MicroBatchRows microBatches;
  /// Views of `outputs`, for all the sizes that are prepared.
  std::map<plan::RunSizes, TensorMap> outputsAtSizes;
};

/// The programs, counted once for each set of sizes and each arena, that a session keeps prepared.
constexpr size_t maxPreparedSizes = 256;

/// All that the devices' threads may touch.
struct SharedState {
  SharedState(std::shared_ptr<const plan::Plan> plan, const SessionOptions &options,
              std::unique_ptr<Backend> backend, const BackendSetup &setup)
      : devices(std::move(plan), std::move(backend), options, setup) {}

  std::map<const plan::Program *, PerSlot<Run>> runs;
  DeviceSet devices;
};

int64_t sizeAt(const plan::Signature &signature, const plan::RunSizes &sizes) {
  return plan::elementCount(plan::atBatch(signature.shape, sizes)) * sizeInBytes(signature.type);
}

HostTensor tensorAt(const plan::Signature &signature, const plan::RunSizes &sizes, Blob data) {
  HostTensor tensor{.type = signature.type, .data = std::move(data)};
  llvm::append_range(tensor.shape, plan::valuesOf(plan::atBatch(signature.shape, sizes)));
  return tensor;
}

llvm::Error allocateResults(Run &run, const plan::Program &program, int64_t maxBatch) {
  run.inputs.resize(program.inputs.size());
  run.controls.resize(program.inputs.size());
  run.request.inputs.resize(program.inputs.size());
  for (const plan::Output &output : program.outputs) {
    // Pages that a small batch never writes cost nothing.
    size_t sizeBytes = sizeAt(output.signature, maxBatch);
    std::shared_ptr<void> bytes(std::malloc(sizeBytes + 1), std::free);
    if (!bytes)
      return userError("output '" + output.signature.name + "'", "the host is out of memory",
                       "compile for a smaller batch, or free some memory");
    run.request.results.push_back(static_cast<uint8_t *>(bytes.get()));
    run.outputs.push_back(Blob::borrow({run.request.results.back(), sizeBytes}, bytes));
  }
  for (const plan::Check &check : program.checks)
    run.checkValues.resize(run.checkValues.size() + check.devices.size());
  for (int64_t &value : run.checkValues)
    run.request.results.push_back(reinterpret_cast<uint8_t *>(&value));
  return llvm::Error::success();
}

void setCallerMemory(Run &run, const CallerMemory *caller) {
  RunRequest &request = run.request;
  for (auto [output, own, result] : llvm::zip(request.program->outputs, run.outputs, request.results)) {
    uint8_t *given = caller ? caller->hostOutputs.lookup(output.signature.name) : nullptr;
    result = given ? given : const_cast<uint8_t *>(own.bytes().data());
  }
  request.gpuReady = caller ? caller->ready : nullptr;
  request.gpuInputs.clear();
  request.gpuOutputs.clear();
  if (!request.gpuReady)
    return;
  for (const plan::Input &input : request.program->inputs)
    request.gpuInputs.push_back(caller->inputs.lookup(input.signature.name));
  for (const plan::Output &output : request.program->outputs)
    request.gpuOutputs.push_back(caller->outputs.lookup(output.signature.name));
}

llvm::Error evaluateChecks(const Run &run) {
  llvm::ArrayRef<int64_t> values = run.checkValues;
  for (const plan::Check &check : run.request.program->checks)
    for (size_t i = 0; i < check.devices.size(); ++i)
      if (int64_t value = values.consume_front(); value != plan::Check::passed)
        return userError(check.place,
                         check.subject + " " + std::to_string(value) + " " + check.problem +
                             (hasBackwardPass(run.request.program->name)
                                  ? ", and the step has already changed the variables"
                                  : ""),
                         check.remedy);
  return llvm::Error::success();
}

class Executor final : public Session {
public:
  Executor(std::shared_ptr<const plan::Plan> plan, const SessionOptions &options,
           std::unique_ptr<Backend> backend, const BackendSetup &setup)
      : Session(*plan, options.seed), loaded(plan),
        shared(std::make_unique<SharedState>(std::move(plan), options, std::move(backend), setup)) {
    for (const plan::Variable &variable : loaded->variables)
      variables[variable.signature.name] = &variable;
  }
  Executor(const Executor &) = delete;
  Executor &operator=(const Executor &) = delete;

  ~Executor() override {
    // Finishing the runs puts a deadline on them. Their results no longer interest anyone.
    while (!started.empty())
      llvm::consumeError(finish().takeError());
    if (!shared->devices.close())
      llvm::BuryPointer(std::move(shared));
  }

  llvm::Error open(bool reservesMemory) {
    ALLOT_TRY(shared->devices.open());
    return reservesMemory ? shared->devices.allocateArenas(1) : llvm::Error::success();
  }
  const plan::Plan &plan() const override { return *loaded; }
  bool hasFailed() const override { return shared->devices.hasFailed(); }

  ShardBounds localRows(llvm::StringRef name, int64_t batch) const override {
    return localRowsOf(*loaded, name, batch, shared->devices.setup);
  }

  llvm::Expected<TensorMap> run(llvm::StringRef program, const TensorMap &inputs) override {
    ALLOT_TRY(shared->devices.status());
    if (!started.empty())
      return userError("session", "a run that was started is not finished", "call finish() before run()");
    ALLOT_TRY(start(program, inputs, nullptr));
    ALLOT_ASSIGN(const TensorMap &lent, finish());
    TensorMap outputs = lent;
    for (auto &[name, tensor] : outputs)
      tensor.data = Blob::copyOf(tensor.data.bytes().data(), tensor.data.size());
    return outputs;
  }

  llvm::Expected<std::shared_ptr<const Activations>>
  startForward(llvm::StringRef name, const TensorMap &inputs, const CallerMemory *caller) override {
    ALLOT_TRY(checkRoomToStart());
    ALLOT_ASSIGN(const plan::Program *program, findProgram(*loaded, name));
    if (programKindOf(name) == ProgramName::Backward)
      return userError("program '" + name + "'", "it needs the activations of a forward run",
                       "run the forward program first, and give that run with this one");
    ALLOT_ASSIGN(program, chooseVariant(*loaded, *program, inputs));
    ALLOT_ASSIGN(plan::RunSizes sizes, deriveSizes(*loaded, *program, inputs));
    RunTarget target{program, sizes, freeArena()};
    std::shared_ptr<const Activations> activations;
    if (programKindOf(name) == ProgramName::Forward) {
      ALLOT_ASSIGN(const plan::Program *backward, findProgram(*loaded, backwardProgramOf(program->name)));
      // Preparing it later could write over the activations.
      ALLOT_TRY(prepare({backward, sizes, target.arena}));
      activations = std::make_shared<const Activations>(Activations{backward, sizes, target.arena});
      heldArenas.resize(std::max<size_t>(heldArenas.size(), target.arena + 1));
      heldArenas[target.arena] = activations;
    }
    ALLOT_TRY(launch(target, inputs, caller));
    return activations;
  }

  llvm::Error startBackward(const Activations &activations, const TensorMap &gradients,
                            const CallerMemory *caller) override {
    ALLOT_TRY(checkRoomToStart());
    ALLOT_TRY(checkInputs(*activations.backward, gradients, activations.sizes));
    return launch({activations.backward, activations.sizes, activations.arena}, gradients, caller);
  }

  llvm::Expected<const TensorMap &> finish() override {
    if (started.empty()) {
      ALLOT_TRY(shared->devices.status());
      return userError("session", "no run is under way", "call start() before finish()");
    }
    Run &run = *started.front();
    started.erase(started.begin());
    ALLOT_TRY(shared->devices.finish(run.request));
    run.microBatches.join(run.request);
    llvm::fill(run.inputs, Blob());
    ALLOT_ASSIGN(trace, shared->devices.traceOf(run.request));
    ALLOT_TRY(evaluateChecks(run));
    return run.outputsAtSizes.at(run.request.sizes);
  }

  llvm::Error prepare(llvm::StringRef name, int64_t batch) override {
    ALLOT_TRY(shared->devices.status());
    ALLOT_ASSIGN(const plan::Program *program, findProgram(*loaded, name));
    ALLOT_TRY(checkBatch(*loaded, batch, "program '" + name + "'"));
    return prepare({program, batch, freeArena()});
  }

  llvm::Expected<HostTensor> readVariable(llvm::StringRef name) override {
    ALLOT_ASSIGN(const plan::Variable *variable, findVariable(name));
    ALLOT_ASSIGN(Blob data, shared->devices.readVariable(*variable));
    return tensorAt(variable->signature, 1, std::move(data));
  }

  llvm::Error writeVariable(llvm::StringRef name, const HostTensor &value) override {
    ALLOT_ASSIGN(const plan::Variable *variable, findVariable(name));
    ALLOT_TRY(checkTensor(value, variable->signature, 1, "variable"));
    return shared->devices.writeVariable(*variable, value.data);
  }

  llvm::Error accessVariables(Access access, llvm::ArrayRef<VariableBuffer> buffers, void *ready) override {
    VariableCopies copies{access == Access::Write ? CopyDirection::ToDevice : CopyDirection::ToHost, ready};
    for (const VariableBuffer &buffer : buffers) {
      ALLOT_ASSIGN(const plan::Variable *variable, findVariable(buffer.name));
      (buffer.isOnGpu ? copies.onGpu : copies.onHost).emplace_back(variable, buffer.address);
    }
    return shared->devices.copyVariables(std::move(copies));
  }

  std::vector<StepSpan> takeTrace() override { return std::exchange(trace, {}); }

private:
  llvm::Expected<const plan::Variable *> findVariable(llvm::StringRef name) const {
    if (const plan::Variable *variable = variables.lookup(name))
      return variable;
    return userError("variable '" + name + "'", "the plan has no such variable",
                     "use the model's own name for it");
  }

  llvm::Error checkRoomToStart() {
    ALLOT_TRY(shared->devices.status());
    if (started.size() == maxStartedRuns)
      return userError("session", "too many runs are unfinished", "call finish() before the next start()");
    return llvm::Error::success();
  }

  /// The first that holds no activations. It may not exist yet.
  int freeArena() const {
    return static_cast<int>(llvm::find_if(heldArenas, [](const auto &holder) { return holder.expired(); }) -
                            heldArenas.begin());
  }

  llvm::Error launch(const RunTarget &target, const TensorMap &inputs, const CallerMemory *caller) {
    for (const plan::Input &input : target.program->inputs)
      if (!caller || !caller->inputs.contains(input.signature.name))
        ALLOT_TRY(checkBounds(input, inputs));
    ALLOT_TRY(prepare(target));
    if (caller && caller->ready)
      ALLOT_TRY(shared->devices.prepareGpuLinks(target));

    // Runs that do not overlap keep to one slot, whose memory is in cache.
    int slot = started.empty() ? 0 : (started.back()->request.slot + 1) % slotCount;
    Run &run = shared->runs.at(target.program)[slot];
    static_cast<RunTarget &>(run.request) = target;
    run.request.slot = slot;
    setInputs(run, inputs);
    setCallerMemory(run, caller);
    ALLOT_TRY(run.microBatches.split(run.request));
    shared->devices.start(run.request);
    if (caller && caller->ready)
      ALLOT_TRY(shared->devices.awaitQueued(run.request, *caller->released));
    started.push_back(&run);
    advanceControls(*target.program);
    return llvm::Error::success();
  }

  /// Whether it is that of a slot's latest run, whose outputs the caller may still read, or would follow a
  /// forward run. Preparing that one again could write over the activations.
  bool isInUse(const RunTarget &target) const {
    if (auto runs = shared->runs.find(target.program); runs != shared->runs.end())
      for (const Run &run : runs->second)
        if (static_cast<const RunTarget &>(run.request) == target)
          return true;
    return llvm::any_of(heldArenas, [&](const std::weak_ptr<const Activations> &holder) {
      std::shared_ptr<const Activations> held = holder.lock();
      return held && RunTarget{held->backward, held->sizes, held->arena} == target;
    });
  }

  llvm::Error forgetLeastRecentlyUsed() {
    auto oldest = lastUses.end();
    for (auto each = lastUses.begin(); each != lastUses.end(); ++each)
      if ((oldest == lastUses.end() || each->second < oldest->second) && !isInUse(each->first))
        oldest = each;
    // The latest two may be a forward program and its backward one, about to start.
    if (oldest == lastUses.end() || oldest->second + 1 >= useCount)
      return llvm::Error::success();
    RunTarget target = lastUses.extract(oldest).key();
    bool isLastAtItsSizes = llvm::none_of(llvm::make_first_range(lastUses), [&](const RunTarget &other) {
      return other.program == target.program && other.sizes == target.sizes;
    });
    if (isLastAtItsSizes)
      for (Run &run : shared->runs.at(target.program))
        run.outputsAtSizes.erase(target.sizes);
    return shared->devices.forget(target, isLastAtItsSizes);
  }

  llvm::Error prepare(const RunTarget &target) {
    ALLOT_TRY(prepareHost(*target.program, target.sizes));
    lastUses[target] = ++useCount;
    if (lastUses.size() > maxPreparedSizes)
      ALLOT_TRY(forgetLeastRecentlyUsed());
    return shared->devices.prepare(target);
  }

  llvm::Error prepareHost(const plan::Program &program, const plan::RunSizes &sizes) {
    auto found = shared->runs.find(&program);
    if (found != shared->runs.end() && found->second[0].outputsAtSizes.contains(sizes))
      return llvm::Error::success();
    if (llvm::Error failure = plan::verifyAtBatch(*loaded, program, sizes))
      return internalError("the plan is not valid: " + llvm::toString(std::move(failure)));
    if (found == shared->runs.end()) {
      PerSlot<Run> runs;
      for (Run &run : runs)
        ALLOT_TRY(allocateResults(run, program, loaded->maxBatch));
      found = shared->runs.emplace(&program, std::move(runs)).first;
    }
    for (Run &run : found->second) {
      TensorMap &views = run.outputsAtSizes[sizes];
      for (auto [output, bytes] : llvm::zip_equal(program.outputs, run.outputs))
        views[output.signature.name] =
            tensorAt(output.signature, sizes, bytes.slice(0, sizeAt(output.signature, sizes)));
    }
    return llvm::Error::success();
  }

  void setInputs(Run &run, const TensorMap &inputs) const {
    for (auto [input, kept, control, address] :
         llvm::zip(run.request.program->inputs, run.inputs, run.controls, run.request.inputs)) {
      const std::string &name = input.signature.name;
      if (isControlInput(name)) {
        if (describesMicroBatch(name))
          control = name == batchInput ? run.request.sizes.batch : 0;
        else
          loadControl(name, *run.request.program, &control);
        address = reinterpret_cast<const uint8_t *>(&control);
      } else {
        kept = inputs.at(name).data;
        address = kept.bytes().data();
      }
    }
  }

  std::shared_ptr<const plan::Plan> loaded;
  std::unique_ptr<SharedState> shared;
  llvm::StringMap<const plan::Variable *> variables;
  /// Oldest first.
  llvm::SmallVector<Run *, maxStartedRuns> started;
  /// By arena.
  std::vector<std::weak_ptr<const Activations>> heldArenas;
  /// All that is prepared, with the value that `useCount` had at its last use.
  std::map<RunTarget, int64_t> lastUses;
  int64_t useCount = 0;
  std::vector<StepSpan> trace;
};

} // namespace

llvm::Expected<std::unique_ptr<Session>> openSession(std::shared_ptr<const plan::Plan> plan,
                                                     const SessionOptions &options,
                                                     std::unique_ptr<Backend> backend,
                                                     const BackendSetup &setup) {
  auto executor = std::make_unique<Executor>(std::move(plan), options, std::move(backend), setup);
  ALLOT_TRY(executor->open(options.reserveMemory));
  return executor;
}

} // namespace allot::runtime
