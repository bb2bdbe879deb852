#include "runtime/executor/RunCopies.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::runtime {

static std::pair<int, int64_t> keyOf(const plan::Section *section, int64_t microBatch) {
  return {section ? section->begin : -1, microBatch};
}

void RunCopies::prepare(std::vector<RunPlace> places, const Addresses &addresses) {
  plan::BufferUse use = direction == CopyDirection::ToDevice ? plan::BufferUse::Write : plan::BufferUse::Read;
  for (RunPlace &place : places) {
    if (!place.tensor.group.contains(deviceIndex))
      continue;
    Group &group = groups
                       .try_emplace(keyOf(place.section, place.microBatch),
                                    Group{HostLink(device, deviceIndex, direction), direction})
                       .first->second;
    plan::BufferId buffer = place.tensor.buffer;
    group.host.add(place.position, place.tensor, addresses.inMicroBatch(place.microBatch));
    group.footprint.add(buffer.space, addresses.buffer(buffer).slotOf(place.microBatch, deviceIndex), use);
    group.places.push_back(std::move(place));
  }
  int64_t stagingBytes = 0;
  for (Group &group : llvm::make_second_range(groups))
    group.stagingOffset = std::exchange(stagingBytes, stagingBytes + group.host.stagingBytes());
}

Status RunCopies::prepareForGpu(const Addresses &addresses) {
  size_t outputCount = addresses.program.outputs.size(), stride = resultCount(addresses.program);
  for (Group &group : llvm::make_second_range(groups)) {
    GpuLink &link = group.gpu.emplace(*device.gpuPort(), deviceIndex, direction);
    for (const RunPlace &place : group.places)
      if (direction == CopyDirection::ToDevice || place.position % stride < outputCount)
        ALLOT_CHECK(link.add(place.position, place.tensor, addresses.inMicroBatch(place.microBatch)));
  }
  return {};
}

const RunCopies::Group *RunCopies::find(const plan::Section *section, int64_t microBatch) const {
  auto found = groups.find(keyOf(section, microBatch));
  return found == groups.end() ? nullptr : &found->second;
}

Status RunCopies::start(const Group &group, const RunRequest &run, uint8_t *staging) {
  uint8_t *own = staging ? staging + group.stagingOffset : nullptr;
  bool uploads = group.direction == CopyDirection::ToDevice;
  if (run.gpuReady && group.gpu)
    ALLOT_CHECK(group.gpu->copy(uploads ? run.gpuInputs : run.gpuOutputs));
  return uploads ? group.host.upload(run.inputs, own, run.gpuInputs)
                 : group.host.startDownload(run.results, own, run.gpuOutputs);
}

void RunCopies::finish(const RunRequest &run, const uint8_t *staging) const {
  for (const Group &group : llvm::make_second_range(groups))
    group.host.finishDownload(run.results, staging + group.stagingOffset, run.gpuOutputs);
}

} // namespace allot::runtime
