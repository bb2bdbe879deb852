#pragma once

#include "tests/endtoend/Trainer.h"

#include <cmath>

// What tests of precision and of memory traffic ask of a plan.
namespace allot::test {

inline CompileOptions inBf16(CompileOptions options) {
  options.precision = plan::Precision::Bf16;
  // The tests' GPUs are older than bf16.
  for (DeviceModel &device : options.cluster.devices)
    device.bf16Flops = device.fp32Flops;
  return options;
}

/// The CPU backend runs such a plan too.
inline CompileOptions forGpus(CompileOptions options) {
  options.cluster = clusterOf(options.cluster.size(), /*describesGpus=*/true);
  return options;
}

/// The steps of one kind that each run of the first program has.
template <class Work> std::vector<Work> stepsOf(const plan::Plan &plan) {
  std::vector<Work> found;
  const plan::Program &program = plan.programs.front();
  for (const plan::Step &step : llvm::drop_begin(program.steps, program.setupStepCount))
    if (const auto *work = std::get_if<Work>(&step.work))
      found.push_back(*work);
  return found;
}

/// The types of the temporaries of at least `count` elements that the first program's steps write.
inline std::vector<ElementType> largeTemporariesOf(const plan::Plan &plan, int64_t count) {
  std::vector<ElementType> types;
  for (const plan::Step &step : plan.programs.front().steps)
    forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse use) {
      const plan::Buffer &buffer = plan.buffer(plan.programs.front(), id);
      if (use == plan::BufferUse::Write && id.space == plan::Space::Arena &&
          buffer.onDevice[step.devices.front()].sizeBytes >= count * sizeInBytes(buffer.type))
        types.push_back(buffer.type);
    });
  return types;
}

/// The distance between the changes that two runs made to all weights, as a share of the expected change.
inline double errorOfChanges(const selftest::Outcome &actual, const selftest::Outcome &expected,
                             const selftest::Outcome &start) {
  double error = 0, change = 0;
  for (const auto &[name, before] : start)
    for (auto [old, wanted, got] : llvm::zip_equal(before, expected.at(name), actual.at(name))) {
      error += (got - wanted) * (got - wanted);
      change += (wanted - old) * (wanted - old);
    }
  return std::sqrt(error / change);
}

/// Gives each F32 parameter values from -3 to 3 times `scale`.
inline Module withRandomWeights(Module module, double scale) {
  uint64_t seed = 0;
  for (Variable &variable : module.variables()) {
    Values values = valuesOf(randomTensor({variable.type.elementCount().scale}, ++seed));
    for (double &value : values)
      value *= scale;
    variable.initial = tensorOf({std::ssize(values)}, values, variable.type.element).data;
  }
  return module;
}

} // namespace allot::test
