#include "passes/placement/Prices.h"

#include "ir/support/ProgramName.h"
#include "passes/Analysis.h"

namespace allot {
namespace {

/// Settles ties in favour of fewer devices and fewer conversions.
constexpr double tieBreakSeconds = 1e-10;

double largestShare(const DeviceGroup &group, int64_t parts) {
  int64_t largest = 0;
  // With equal weights the first rank's shard is the largest.
  for (int rank = 0; rank < (group.weights.empty() ? 1 : group.size()); ++rank)
    largest = std::max(largest, group.shard(parts, rank).size);
  return static_cast<double>(largest) / static_cast<double>(parts);
}

int stateCount(const OptimizerOptions &optimizer) {
  if (optimizer.kind != OptimizerOptions::Sgd)
    return 2;
  return optimizer.momentum != 0 ? 1 : 0;
}

} // namespace

Prices::Prices(const Module &module, const Graph &graph, const CompileOptions &options,
               const SearchWeights &weights)
    : options(options), weights(weights),
      isActive(hasBackwardPass(graph.name) ? findActiveNodes(module, graph)
                                           : std::vector<bool>(graph.nodes.size())),
      isWeight(findWeightNodes(graph)) {}

double Prices::shareOf(const Layout &layout) const {
  return layout.isSplit() ? largestShare(layout.group, layout.across.cut.parts.at(options.batch)) : 1;
}

double Prices::bytesOf(Value value, const Layout &layout) const {
  return static_cast<double>(value->type.sizeBytes(options.batch)) * shareOf(layout);
}

double Prices::ofNode(const Node &node, const Choice &choice) const {
  const DeviceModel &device = options.cluster.devices[choice.group().devices.front()];
  Cost cost = node.op->cost(node);
  double share = choice.parts ? largestShare(choice.group(), choice.parts->at(options.batch)) : 1;
  double flops = static_cast<double>(cost.points.at(options.batch)) * cost.flopsPerPoint * share;
  double resultBytes = bytesOf(&node, choice.result), bytes = resultBytes;
  int passCount = 1;
  for (auto [input, layout] : llvm::zip(node.inputs, choice.operands)) {
    // A broadcast or a constant is never read at its full size.
    Value stored = input;
    while (stored->op->kind == OpKind::View)
      stored = stored->inputs[0];
    if (stored->op->kind != OpKind::Source || !stored->op->element)
      bytes += std::min(bytesOf(input, layout), static_cast<double>(stored->type.sizeBytes(options.batch)));
    passCount += isActive[node.id] && isActive[input->id];
  }
  double seconds = device.launchSeconds * cost.passes;
  seconds += node.op->kind == OpKind::Library
                 ? librarySeconds(device, {cost.routine, flops, bytes}, options.precision)
                 : kernelSeconds(device, flops, bytes * cost.passes);
  if (choice.exchanges > 0)
    seconds += choice.exchanges * GroupLink(options.cluster, choice.group().devices)
                                      .time(plan::CollectiveKind::AllReduce,
                                            static_cast<double>(choice.exchangedBytes.at(options.batch)))
                                      .total();
  return seconds * passCount + weights.secondsPerResidentByte * resultBytes * cost.passes +
         tieBreakSeconds * choice.group().size();
}

double Prices::ofHome(const Node &access, const Choice &home) const {
  double bytes = bytesOf(&access, home.result);
  double seconds = tieBreakSeconds * home.group().size();
  if (!isActive[access.id])
    return seconds + weights.secondsPerResidentByte * bytes;
  // The update reads the gradient, and reads and writes the parameter and its state.
  int kept = 1 + stateCount(options.optimizer);
  seconds += kernelSeconds(options.cluster.devices[home.group().devices.front()], 0, bytes * (1 + 2 * kept));
  seconds += weights.exposedGradientShare * oneWay(&access, home.result.dual(), home.result);
  return seconds + weights.secondsPerResidentByte * bytes * (1 + kept);
}

double Prices::oneWay(Value value, const Layout &from, const Layout &to) const {
  if (from == to)
    return 0;
  plan::CollectiveKind kind = collectiveFor(from, to);
  DeviceSet devices = from.group.devices;
  for (int device : to.group.devices)
    if (!from.group.contains(device))
      devices.push_back(device);
  TransferTime time =
      links.try_emplace(devices, options.cluster, devices)
          .first->second.time(kind, static_cast<double>(value->type.sizeBytes(options.batch)));
  // Between two parallel groups no library collective fits, so the pieces are packed and sent one by one.
  if (from.group != to.group && from.group.size() > 1 && to.group.size() > 1)
    time.latencySeconds *= 2;
  // Weights and their gradients travel in packs, which share one latency.
  using enum plan::CollectiveKind;
  bool isPacked = isWeight[value->id] && (kind == Broadcast || kind == Reduce || kind == AllReduce);
  return tieBreakSeconds + (isPacked ? time.streamSeconds : time.total());
}

double Prices::ofConversion(Value value, const Layout &from, const Layout &to) const {
  if (from == to)
    return 0;
  if (!isDirectConversion(from, to)) {
    Layout whole = Layout::replicated(to.group);
    return ofConversion(value, from, whole) + ofConversion(value, whole, to);
  }
  double seconds = oneWay(value, from, to) + weights.secondsPerResidentByte * bytesOf(value, to);
  if (isActive[value->id])
    seconds +=
        (isWeight[value->id] ? weights.exposedGradientShare : 1) * oneWay(value, to.dual(), from.dual());
  return seconds;
}

} // namespace allot
