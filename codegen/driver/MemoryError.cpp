#include "codegen/driver/MemoryError.h"

#include "ir/support/Text.h"
#include "ir/support/Units.h"
#include "passes/training/Analysis.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace allot {
namespace {

/// More devices divide the weights, their state and their gradients, and not the activations of one row.
std::string moreDevices(const Report &smallest) {
  const Report::Device &fullest = smallest.fullest();
  auto divisible = [](const Report::Memory &memory) {
    return static_cast<double>(memory.weightBytes + memory.optimizerBytes + memory.gradientBytes);
  };
  double allBytes = 0, roomBytes = static_cast<double>(fullest.capacityBytes - fullest.peakBytes) +
                                   divisible(fullest.memory);
  for (const Report::Device &device : smallest.devices)
    allBytes += divisible(device.memory);
  if (roomBytes <= 0 || allBytes / roomBytes <= static_cast<double>(smallest.devices.size()))
    return "more devices or more memory";
  return "more devices: the weights and their state take at least " +
         formatCount(std::llround(std::ceil(allBytes / roomBytes)), "such device");
}

} // namespace

std::vector<std::string> narrowingFlags(const CompileOptions &options) {
  std::vector<std::string> flags;
  auto add = [&](bool isGiven, llvm::StringRef flag) {
    if (isGiven)
      flags.push_back(flag.str());
  };
  add(options.strategy.kind != Strategy::Auto, "--strategy");
  add(!options.pins.empty(), "--pin");
  add(options.sharding.has_value(), "--shard");
  add(options.recomputation.has_value(), "--recompute");
  add(options.microBatch.has_value(), "--micro-batch");
  add(options.interleave.has_value(), "--interleave");
  return flags;
}

llvm::Error memoryError(const Report &smallest, const Remedies &remedies, const Module &module,
                        const CompileOptions &options) {
  const Report::Device &fullest = smallest.fullest();
  std::vector<std::string> ways;
  if (remedies.batch > 0)
    ways.push_back("use --batch " + std::to_string(remedies.batch) + ", which fits");
  if (remedies.unnarrowed)
    ways.push_back("leave out " + llvm::join(narrowingFlags(options), " and ") + ", for a plan of about " +
                   formatBytes(remedies.unnarrowed->fullest().peakBytes));
  else
    ways.push_back("use " + moreDevices(smallest));
  return userError(
      placeInModel(module, "at a batch of " + llvm::Twine(options.batch) + " on " + options.cluster.spec),
      llvm::Twine("the smallest plan found needs ") + (smallest.isEstimate ? "about " : "") +
          formatBytes(fullest.peakBytes) + " of memory on device " + llvm::Twine(fullest.id) +
          ", which has " + formatBytes(fullest.capacityBytes) + ": " +
          llvm::join(memoryPartsOf(fullest.memory), ", "),
      (ways.size() == 1 && !remedies.unnarrowed ? "not even one row at a time fits, so " : "") +
          llvm::join(ways, ", or "));
}

} // namespace allot
