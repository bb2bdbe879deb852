#include "runtime/executor/DeviceSet.h"

#include "ir/plan/Views.h"

namespace allot::runtime {

DeviceSet::DeviceSet(std::shared_ptr<const plan::Plan> plan, std::unique_ptr<Backend> backend,
                     const SessionOptions &options, BackendSetup setup)
    : setup(std::move(setup)), plan(std::move(plan)), backend(std::move(backend)),
      runners(this->plan->deviceCount()), stores(runners.size()),
      threads(*this->backend, options.deadlineSeconds, this->setup.ranks), traces(options.traceSteps) {
  if (this->setup.ranks)
    others.emplace(*this->plan, this->setup);
}

llvm::Error DeviceSet::open() {
  std::vector<int> used = plan::usedDevices(*plan);
  llvm::erase_if(used, [&](int device) { return !setup.isLocal(device); });
  threads.start(used);
  ALLOT_TRY(onAll([this](int device, Activity &activity) -> Status {
    runners[device] = std::make_unique<DeviceRunner>(*plan, device, activity, traces);
    ALLOT_CHECK(runners[device]->open(*backend, stores[device]));
    for (const plan::Variable &variable : plan->variables) {
      ALLOT_CHECK(activity.checkRunning());
      if (variable.initial.empty() || !variable.home.group.contains(device))
        continue;
      llvm::Expected<Blob> value = variable.initial.load();
      if (!value)
        return {.problem = llvm::toString(value.takeError())};
      ALLOT_CHECK(runners[device]->writeVariable(variable, variableAddresses(), value->bytes().data()));
    }
    return {};
  }));
  onHost = used.empty() || runners[used.front()]->isHost();
  ALLOT_TRY(meetOthers("connecting its devices"));
  ALLOT_TRY(onAll([this](int device, Activity & /*activity*/) { return runners[device]->connect(); }));
  return onAll([this](int device, Activity & /*activity*/) { return runners[device]->checkLinks(); });
}

llvm::Error DeviceSet::settle() {
  if (onHost)
    return llvm::Error::success();
  return onAll([this](int device, Activity & /*activity*/) { return runners[device]->settle(); });
}

bool DeviceSet::close() {
  auto closeDevice = [this](int device, Activity & /*activity*/) {
    if (runners[device])
      runners[device]->close();
    return Status{};
  };
  auto freeDevice = [this](int device, Activity & /*activity*/) {
    runners[device].reset();
    return Status{};
  };
  if (closedCleanly)
    return *closedCleanly;
  if (others && threads.hasFailed()) {
    threads.stop({closeDevice});
    closedCleanly = false;
  } else {
    closedCleanly = threads.stop({closeDevice, freeDevice});
  }
  return *closedCleanly;
}

llvm::Error DeviceSet::status() {
  if (threads.hasFailed())
    close();
  return threads.failure();
}

llvm::Error DeviceSet::onAll(DeviceThreads::Task task) {
  ALLOT_TRY(status());
  threads.wait(threads.post(std::move(task)));
  return status();
}

llvm::Error DeviceSet::withOthers(llvm::function_ref<Status(OtherRanks &)> work) {
  if (Status outcome = others && !threads.hasFailed() ? work(*others) : Status{}; !outcome.ok())
    threads.fail("", std::move(outcome));
  return status();
}

llvm::Error DeviceSet::meetOthers(const llvm::Twine &task) {
  return withOthers([&](OtherRanks &ranks) { return ranks.meet(task.str()); });
}

llvm::Error DeviceSet::allocateArenas(int count) {
  while (std::ssize(arenas) < count) {
    std::vector<uint8_t *> &addresses = arenas.emplace_back(runners.size());
    ALLOT_TRY(onAll([this, &addresses](int device, Activity & /*activity*/) {
      return runners[device]->allocateArena(addresses[device]);
    }));
  }
  return llvm::Error::success();
}

llvm::Error DeviceSet::prepare(const RunTarget &target) {
  if (!prepared.insert(target).second)
    return llvm::Error::success();
  ALLOT_TRY(settle());
  // Collectives are prepared with the addresses of all their members.
  ALLOT_TRY(allocateArenas(target.arena + 1));
  std::string task = "preparing '" + target.program->name + "' for a batch of " + target.sizes.str();
  ALLOT_TRY(meetOthers(task));
  if (others)
    others->prepare(*target.program, target.sizes);
  ALLOT_TRY(onAll([this, target](int device, Activity & /*activity*/) {
    return runners[device]->prepare(target, addressesOf(target));
  }));
  for (auto phase : {&PreparedProgram::finishPreparing, &PreparedProgram::rehearse}) {
    ALLOT_TRY(onAll([this, target, phase](int device, Activity &activity) {
      return (runners[device]->preparedOf(target).*phase)(activity);
    }));
    ALLOT_TRY(meetOthers(task));
  }
  return llvm::Error::success();
}

llvm::Error DeviceSet::forget(const RunTarget &target, bool isLastAtItsSizes) {
  ALLOT_TRY(settle());
  prepared.erase(target);
  withGpuLinks.erase(target);
  if (others && isLastAtItsSizes)
    others->forget(*target.program, target.sizes);
  return onAll([this, target](int device, Activity & /*activity*/) {
    runners[device]->forget(target);
    return Status{};
  });
}

llvm::Error DeviceSet::prepareGpuLinks(const RunTarget &target) {
  if (onHost || others)
    return internalError("only a session on the GPUs of one process takes tensors in GPU memory");
  if (!withGpuLinks.insert(target).second)
    return llvm::Error::success();
  ALLOT_TRY(settle());
  return onAll([this, target](int device, Activity & /*activity*/) {
    return runners[device]->prepareGpuLinks(target, addressesOf(target));
  });
}

// The tasks of a run hold two pointers, which std::function stores without allocating.
void DeviceSet::start(const RunRequest &run) {
  submitted[run.slot] = threads.post(
      [this, &run](int device, Activity & /*activity*/) { return runners[device]->submit(run); });
}

llvm::Error DeviceSet::awaitQueued(const RunRequest &run, std::vector<void *> &released) {
  threads.wait(submitted[run.slot]);
  ALLOT_TRY(status());
  for (const std::unique_ptr<DeviceRunner> &runner : runners)
    if (runner)
      released.push_back(runner->gpuReleased());
  return llvm::Error::success();
}

llvm::Error DeviceSet::finish(const RunRequest &run) {
  ALLOT_TRY(status());
  if (onHost)
    threads.wait(submitted[run.slot]);
  else
    ALLOT_TRY(
        onAll([this, &run](int device, Activity & /*activity*/) { return runners[device]->collect(run); }));
  return withOthers([&](OtherRanks &ranks) { return ranks.shareResults(run); });
}

llvm::Expected<std::vector<StepSpan>> DeviceSet::traceOf(const RunRequest &run) {
  std::vector<StepSpan> spans;
  for (const std::unique_ptr<DeviceRunner> &runner : runners)
    if (traces && runner)
      runner->preparedOf(run).appendTrace(run.slot, spans);
  double origin = std::numeric_limits<double>::infinity();
  for (const StepSpan &span : spans)
    origin = std::min(origin, span.beginSeconds);
  for (StepSpan &span : spans) {
    span.beginSeconds -= origin;
    span.endSeconds -= origin;
  }
  if (traces)
    ALLOT_TRY(withOthers([&](OtherRanks &ranks) { return ranks.shareTrace(spans); }));
  return spans;
}

llvm::Error DeviceSet::writeVariable(const plan::Variable &variable, Blob value) {
  ALLOT_TRY(settle());
  return onAll([this, &variable, value = std::move(value)](int device, Activity & /*activity*/) {
    return runners[device]->writeVariable(variable, variableAddresses(), value.bytes().data());
  });
}

llvm::Expected<Blob> DeviceSet::readVariable(const plan::Variable &variable) {
  ALLOT_TRY(settle());
  const plan::Signature &signature = variable.signature;
  auto bytes = std::make_shared<std::vector<uint8_t>>(plan::elementCount(signature.shape) *
                                                      sizeInBytes(signature.type));
  plan::Variable read = variable;
  std::optional<int> replica = others ? others->localReplicaOf(variable) : std::nullopt;
  if (replica)
    read.home.group = DeviceGroup::single(*replica);
  ALLOT_TRY(onAll([this, read, bytes](int device, Activity & /*activity*/) {
    return runners[device]->readVariable(read, variableAddresses(), bytes->data());
  }));
  if (!replica)
    ALLOT_TRY(withOthers([&](OtherRanks &ranks) { return ranks.shareVariable(variable, bytes->data()); }));
  return Blob::borrow(*bytes, bytes);
}

llvm::Error DeviceSet::copyVariables(VariableCopies copies) {
  if (others || (onHost && !copies.onGpu.empty()))
    return internalError(
        "only a session of one process, on the devices of their kind, takes the caller's buffers");
  ALLOT_TRY(settle());
  return onAll([this, copies = std::move(copies)](int device, Activity & /*activity*/) {
    return runners[device]->copyVariables(copies, variableAddresses());
  });
}

} // namespace allot::runtime
