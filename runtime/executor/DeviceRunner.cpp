#include "runtime/executor/DeviceRunner.h"

#include "ir/plan/Loops.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::runtime {

static int64_t padded(int64_t sizeBytes) {
  return static_cast<int64_t>(llvm::alignTo(sizeBytes, plan::bufferAlignment));
}

Status DeviceRunner::allocate(MemoryKind kind, int64_t sizeBytes, std::unique_ptr<Memory> &memory) {
  return device->allocate(kind, padded(std::max<int64_t>(sizeBytes, 1)), memory);
}

Status DeviceRunner::reserve(Staging &staging, int64_t sizeBytes) {
  if (isHost() || sizeBytes <= staging.sizeBytes)
    return {};
  staging = {.sizeBytes = sizeBytes};
  return allocate(MemoryKind::Staging, sizeBytes, staging.memory);
}

Status DeviceRunner::open(Backend &backend, uint8_t *&storeAddress) {
  activity.begin("opening the device", Activity::WithOthers);
  ALLOT_CHECK(backend.open(index, device));
  if (!isHost()) {
    ALLOT_CHECK(device->createEvent(drained));
    for (std::unique_ptr<Event> &event : runFinished)
      ALLOT_CHECK(device->createEvent(event));
  }
  activity.begin("allocating its variables", Activity::Alone);
  ALLOT_CHECK(allocate(MemoryKind::Store, plan.store.sizeBytes[index], store));
  storeAddress = store->address();
  return {};
}

Status DeviceRunner::connect() {
  activity.begin("connecting to the other devices", Activity::WithOthers);
  return device->connect();
}

Status DeviceRunner::checkLinks() {
  activity.begin("checking its links", Activity::WithOthers);
  return device->checkLinks();
}

void DeviceRunner::close() {
  activity.begin("closing the device", Activity::WithOthers);
  if (device)
    device->close();
}

Status DeviceRunner::allocateStaging(const plan::Program &program, ProgramMemory &memory) {
  auto bytesOf = [&](plan::BufferId buffer, const plan::Signature &signature) {
    int64_t count =
        plan::isPerMicroBatch(program, signature) ? plan::microBatchCount(program, plan.maxBatch) : 1;
    return count * padded(plan.buffer(program, buffer).onDevice[index].sizeBytes);
  };
  int64_t inputBytes = 0, resultBytes = 0;
  for (const plan::Input &input : program.inputs)
    for (const plan::Distributed &copy : input.copies)
      inputBytes += bytesOf(copy.buffer, input.signature);
  for (const plan::Output &output : program.outputs)
    resultBytes += bytesOf(output.value.buffer, output.signature);
  for (const plan::Check &check : program.checks)
    resultBytes += bytesOf(check.buffer, {});
  for (auto [inputs, results] : llvm::zip_equal(memory.inputs, memory.results)) {
    ALLOT_CHECK(reserve(inputs, inputBytes));
    ALLOT_CHECK(reserve(results, resultBytes));
  }
  return {};
}

Status DeviceRunner::allocateArena(uint8_t *&arenaAddress) {
  activity.begin("allocating a program's memory", Activity::Alone);
  int64_t sizeBytes = 0;
  for (const plan::Program &program : plan.programs)
    sizeBytes = std::max(sizeBytes, program.arena.sizeBytes[index]);
  ALLOT_CHECK(allocate(MemoryKind::Arena, sizeBytes, arenas.emplace_back()));
  arenaAddress = arenas.back()->address();
  return {};
}

Status DeviceRunner::prepare(const RunTarget &target, const Addresses &addresses) {
  const plan::Program &program = addresses.program;
  activity.begin("allocating room for its inputs and outputs", Activity::Alone);
  ALLOT_CHECK(allocateStaging(program, programs[&program]));
  Prepared &entry = prepared.try_emplace(target, *device, index, programs.at(&program), traces).first->second;
  entry.inputs.prepare(placesOfInputs(program, target.sizes), addresses);
  entry.results.prepare(placesOfResults(program, target.sizes), addresses);
  return entry.steps.prepare(addresses, target.sizes, entry.inputs, entry.results, activity);
}

void DeviceRunner::forget(const RunTarget &target) {
  // The activity may still refer to the description of one of its steps.
  activity.begin("freeing a program", Activity::Alone);
  prepared.erase(target);
}

Status DeviceRunner::prepareGpuLinks(const RunTarget &target, const Addresses &addresses) {
  activity.begin("preparing for tensors in GPU memory", Activity::Alone);
  Prepared &entry = prepared.at(target);
  ALLOT_CHECK(entry.inputs.prepareForGpu(addresses));
  ALLOT_CHECK(entry.results.prepareForGpu(addresses));
  return device->finishPreparing();
}

Status DeviceRunner::submit(const RunRequest &run) {
  Prepared &entry = prepared.at(run);
  Activity::Kind kind = isHost() ? Activity::Alone : Activity::WithOthers;
  auto copy = [&](const RunCopies::Group &group) {
    bool uploads = group.direction == CopyDirection::ToDevice;
    return RunCopies::start(group, run,
                            (uploads ? entry.memory.inputs : entry.memory.results)[run.slot].address());
  };
  activity.begin("loading the inputs", kind);
  if (run.gpuReady)
    ALLOT_CHECK(device->gpuPort()->await(run.gpuReady));
  if (const RunCopies::Group *first = entry.inputs.find(nullptr))
    ALLOT_CHECK(copy(*first));
  ALLOT_CHECK(entry.steps.submit(run.slot, !std::exchange(entry.memory.isSetUp, true), copy, activity));
  activity.begin("fetching the outputs", kind);
  // After a failure, the caller may have freed its buffers.
  ALLOT_CHECK(activity.checkRunning());
  if (const RunCopies::Group *last = entry.results.find(nullptr))
    ALLOT_CHECK(copy(*last));
  if (run.gpuReady)
    ALLOT_CHECK(device->gpuPort()->record(released));
  if (isHost())
    return {};
  underWay.emplace_back(&entry.steps, run.slot);
  return device->record(Queue::Compute, *runFinished[run.slot]);
}

Status DeviceRunner::awaitRun(PreparedProgram &steps, int slot) {
  ALLOT_CHECK(steps.await(slot, activity));
  activity.begin("fetching the outputs", Activity::Alone);
  return awaitOnHost(*device, *runFinished[slot], activity);
}

Status DeviceRunner::settle() {
  for (auto [steps, slot] : underWay)
    ALLOT_CHECK(awaitRun(*steps, slot));
  return {};
}

Status DeviceRunner::collect(const RunRequest &run) {
  Prepared &entry = prepared.at(run);
  ALLOT_CHECK(awaitRun(entry.steps, run.slot));
  underWay.erase(underWay.begin());
  entry.results.finish(run, entry.memory.results[run.slot].address());
  return {};
}

Status DeviceRunner::drain() {
  ALLOT_CHECK(device->record(Queue::Compute, *drained));
  return awaitOnHost(*device, *drained, activity);
}

void DeviceRunner::forgetSetup() {
  device->forgetKeptWeights();
  for (auto &[program, memory] : programs)
    memory.isSetUp = false;
}

Status DeviceRunner::writeVariable(const plan::Variable &variable, const Addresses &addresses,
                                   const uint8_t *value) {
  forgetSetup();
  if (!variable.home.group.contains(index))
    return {};
  activity.begin("writing a variable", Activity::Alone);
  HostLink link(*device, index, CopyDirection::ToDevice);
  link.add(0, variable.home, addresses);
  ALLOT_CHECK(reserve(variableStaging, link.stagingBytes()));
  ALLOT_CHECK(link.upload({value}, variableStaging.address()));
  return isHost() ? Status{} : drain();
}

Status DeviceRunner::readVariable(const plan::Variable &variable, const Addresses &addresses,
                                  uint8_t *value) {
  activity.begin("reading a variable", Activity::Alone);
  HostLink link(*device, index, CopyDirection::ToHost);
  link.add(0, variable.home, addresses);
  ALLOT_CHECK(reserve(variableStaging, link.stagingBytes()));
  llvm::ArrayRef<uint8_t *> tensors(&value, 1);
  ALLOT_CHECK(link.startDownload(tensors, variableStaging.address()));
  if (isHost())
    return {};
  ALLOT_CHECK(drain());
  link.finishDownload(tensors, variableStaging.address());
  return {};
}

Status DeviceRunner::copyVariables(const VariableCopies &copies, const Addresses &addresses) {
  bool writes = copies.direction == CopyDirection::ToDevice;
  for (auto [variable, address] : copies.onHost)
    ALLOT_CHECK(writes ? writeVariable(*variable, addresses, address)
                       : readVariable(*variable, addresses, address));
  if (copies.onGpu.empty())
    return {};
  if (writes)
    forgetSetup();
  activity.begin("copying variables in GPU memory", Activity::Alone);
  size_t knownCount = variableLinks.size();
  for (auto [variable, address] : copies.onGpu)
    if (auto [link, isNew] = variableLinks.try_emplace({variable, copies.direction}, *device->gpuPort(),
                                                       index, copies.direction);
        isNew)
      ALLOT_CHECK(link->second.add(0, variable->home, addresses));
  if (variableLinks.size() > knownCount)
    ALLOT_CHECK(device->finishPreparing());
  ALLOT_CHECK(device->gpuPort()->await(copies.gpuReady));
  for (auto [variable, address] : copies.onGpu)
    ALLOT_CHECK(variableLinks.at({variable, copies.direction}).copy(address));
  return drain();
}

} // namespace allot::runtime
