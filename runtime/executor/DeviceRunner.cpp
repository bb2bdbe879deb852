#include "runtime/executor/DeviceRunner.h"

#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::runtime {

static int64_t padded(int64_t sizeBytes) {
  return static_cast<int64_t>(llvm::alignTo(sizeBytes, plan::bufferAlignment));
}

/// Visits what fills `RunRequest::inputs`.
static void forEachInput(const plan::Program &program, PlaceVisitor visit) {
  for (auto [position, input] : llvm::enumerate(program.inputs))
    for (const plan::Distributed &copy : input.copies)
      visit(position, copy);
}

void forEachResult(const plan::Program &program, PlaceVisitor visit) {
  size_t position = 0;
  for (const plan::Output &output : program.outputs)
    visit(position++, output.value);
  for (const plan::Check &check : program.checks)
    for (int device : check.devices)
      visit(position++, {.buffer = check.buffer, .group = DeviceGroup::single(device)});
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
  auto reserveFor = [&](auto forEachPlace, PerSlot<Staging> &slots) -> Status {
    int64_t sizeBytes = 0;
    forEachPlace(program, [&](size_t /*position*/, const plan::Distributed &place) {
      if (place.group.contains(index))
        sizeBytes += padded(plan.buffer(program, place.buffer).onDevice[index].sizeBytes);
    });
    for (Staging &staging : slots)
      ALLOT_CHECK(reserve(staging, sizeBytes));
    return {};
  };
  ALLOT_CHECK(reserveFor(forEachInput, memory.inputs));
  return reserveFor(forEachResult, memory.results);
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
  forEachInput(program, [&](size_t position, const plan::Distributed &place) {
    entry.inputs.add(position, plan::atBatch(place, target.sizes), addresses);
  });
  forEachResult(program, [&](size_t position, const plan::Distributed &place) {
    entry.results.add(position, plan::atBatch(place, target.sizes), addresses);
  });
  return entry.steps.prepare(addresses, target.sizes, activity);
}

Status DeviceRunner::prepareGpuLinks(const RunTarget &target, const Addresses &addresses) {
  activity.begin("preparing for tensors in GPU memory", Activity::Alone);
  Prepared &entry = prepared.at(target);
  entry.gpuInputs.emplace(*device->gpuPort(), index, CopyDirection::ToDevice);
  entry.gpuOutputs.emplace(*device->gpuPort(), index, CopyDirection::ToHost);
  for (auto [position, input] : llvm::enumerate(addresses.program.inputs))
    for (const plan::Distributed &copy : input.copies)
      ALLOT_CHECK(entry.gpuInputs->add(position, plan::atBatch(copy, target.sizes), addresses));
  for (auto [position, output] : llvm::enumerate(addresses.program.outputs))
    ALLOT_CHECK(entry.gpuOutputs->add(position, plan::atBatch(output.value, target.sizes), addresses));
  return device->finishPreparing();
}

Status DeviceRunner::submit(const RunRequest &run) {
  Prepared &entry = prepared.at(run);
  Activity::Kind kind = isHost() ? Activity::Alone : Activity::WithOthers;
  activity.begin("loading the inputs", kind);
  ALLOT_CHECK(entry.inputs.upload(run.inputs, entry.memory.inputs[run.slot].address(), run.gpuInputs));
  if (run.gpuReady) {
    ALLOT_CHECK(device->gpuPort()->await(run.gpuReady));
    ALLOT_CHECK(entry.gpuInputs->copy(run.gpuInputs));
  }
  ALLOT_CHECK(entry.steps.submit(run.slot, !std::exchange(entry.memory.isSetUp, true), activity));
  activity.begin("fetching the outputs", kind);
  // After a failure, the caller may have freed its buffers.
  ALLOT_CHECK(activity.checkRunning());
  if (run.gpuReady) {
    ALLOT_CHECK(entry.gpuOutputs->copy(run.gpuOutputs));
    ALLOT_CHECK(device->gpuPort()->record(released));
  }
  ALLOT_CHECK(
      entry.results.startDownload(run.results, entry.memory.results[run.slot].address(), run.gpuOutputs));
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
  entry.results.finishDownload(run.results, entry.memory.results[run.slot].address(), run.gpuOutputs);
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
