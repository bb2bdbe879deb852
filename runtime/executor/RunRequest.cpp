#include "runtime/executor/RunRequest.h"

#include "ir/plan/Loops.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::runtime {
namespace {

class PlaceList {
public:
  /// `stride` is the length of one micro-batch's part of the request's list.
  PlaceList(const plan::Program &program, const plan::RunSizes &sizes, size_t stride)
      : program(program), sizes(sizes), stride(stride), firstSections(plan::findFirstSections(program)) {}

  void add(size_t position, const plan::Signature &signature, const plan::Distributed &tensor) {
    if (!plan::isPerMicroBatch(program, signature)) {
      places.push_back({position, plan::atBatch(tensor, sizes)});
      return;
    }
    const plan::Section *section = firstSections[tensor.buffer.index];
    for (int64_t microBatch = 0; section && microBatch < plan::microBatchCount(program, sizes.batch);
         ++microBatch) {
      plan::RunSizes own = sizes;
      own.batch = plan::rowsOfMicroBatch(program, sizes.batch, microBatch);
      places.push_back({microBatch * stride + position, plan::atBatch(tensor, own), section, microBatch});
    }
  }

  std::vector<RunPlace> places;

private:
  const plan::Program &program;
  const plan::RunSizes &sizes;
  size_t stride;
  std::vector<const plan::Section *> firstSections;
};

} // namespace

std::vector<RunPlace> placesOfInputs(const plan::Program &program, const plan::RunSizes &sizes) {
  PlaceList list(program, sizes, program.inputs.size());
  for (auto [position, input] : llvm::enumerate(program.inputs))
    for (const plan::Distributed &copy : input.copies)
      list.add(position, input.signature, copy);
  return std::move(list.places);
}

std::vector<RunPlace> placesOfResults(const plan::Program &program, const plan::RunSizes &sizes) {
  PlaceList list(program, sizes, resultCount(program));
  size_t position = 0;
  for (const plan::Output &output : program.outputs)
    list.add(position++, output.signature, output.value);
  for (const plan::Check &check : program.checks)
    for (int device : check.devices)
      list.places.push_back({position++, {.buffer = check.buffer, .group = DeviceGroup::single(device)}});
  return std::move(list.places);
}

size_t resultCount(const plan::Program &program) {
  size_t count = program.outputs.size();
  for (const plan::Check &check : program.checks)
    count += check.devices.size();
  return count;
}

} // namespace allot::runtime
