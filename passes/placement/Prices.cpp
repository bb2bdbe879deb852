#include "passes/placement/Prices.h"

#include "ir/support/ProgramName.h"
#include "passes/training/Analysis.h"
#include "passes/training/Optimizers.h"

#include <set>

namespace allot {
namespace {

/// Settles ties in favour of fewer devices and fewer conversions.
constexpr double tieBreakSeconds = 1e-10;

/// By name, how many tensors of a parameter's size the optimizers keep beside it.
llvm::StringMap<int> findStateCounts(const Module &module, const CompileOptions &options) {
  llvm::StringMap<int> counts;
  auto add = [&](llvm::StringRef parameter, const OptimizerOptions &optimizer) {
    counts[parameter] += definitionOf(optimizer).stateCount(optimizer) + (options.accumulation > 1);
  };
  for (const Objective &objective : options.objectives)
    for (const ParameterGroup &group : objective.groups)
      for (const std::string &parameter : group.parameters)
        add(parameter, group.optimizer);
  if (options.trains() && !options.hasRecipe())
    for (const Variable &variable : module.variables())
      add(variable.name, options.objectives.front().groups.front().optimizer);
  return counts;
}

/// Without a backward pass, only a few values are alive at once.
double residencyOf(const Graph &graph, int64_t batch) {
  constexpr double aliveAtOnce = 3;
  double largest = 0, total = 0;
  for (const auto &node : graph.nodes) {
    double bytes = static_cast<double>(node->type.sizeBytes(batch)) * node->op->cost(*node).passes;
    largest = std::max(largest, bytes);
    total += bytes;
  }
  return total > aliveAtOnce * largest ? aliveAtOnce * largest / total : 1;
}

} // namespace

GroupLink linkFor(const Cluster &cluster, const Layout &from, const Layout &to) {
  auto ascending = [](llvm::ArrayRef<int> first, llvm::ArrayRef<int> second) {
    std::set<int> devices(first.begin(), first.end());
    devices.insert(second.begin(), second.end());
    return DeviceSet(devices.begin(), devices.end());
  };
  GridAxis over = axisOfConversion(from, to);
  if (over == GridAxis::Both)
    return {cluster, ascending(from.group.devices, to.group.devices)};
  std::vector<DeviceSet> lines;
  for (const DeviceGroup &line : from.group.lines(over))
    lines.push_back(ascending(line.devices, {}));
  return GroupLink::sideBySide(cluster, lines);
}

double shareInLine(const Layout &from, const Layout &to, int64_t batch) {
  GridAxis over = axisOfConversion(from, to);
  if (over == GridAxis::Both)
    return 1;
  Layout lineAsOne = from.with(over, {});
  double largest = 0;
  // With equal weights the first rank's shard is the largest.
  for (int rank = 0; rank < (from.group.weights.empty() ? 1 : from.group.size()); ++rank)
    largest = std::max(largest, lineAsOne.shareOf(rank, batch));
  return largest;
}

double workSeconds(const Node &node, const Cost &cost, const DeviceModel &device,
                   const CompileOptions &options, double share, double bytes) {
  double flops = static_cast<double>(cost.points.at(options.batch)) * cost.flopsPerPoint * share;
  if (node.op->multiplies) {
    bool storesScores = options.cluster.backend == "cuda" && options.precision != plan::Precision::Bf16;
    auto headWidth = static_cast<double>(node.inputType(0).dim(-1).size.at(1));
    return stepSeconds(device, attentionWork(flops, bytes, headWidth, storesScores), options.precision);
  }
  return device.launchSeconds * cost.passes +
         (node.op->kind == OpKind::Library
              ? librarySeconds(device, {cost.routine, flops, bytes}, options.precision)
              : kernelSeconds(device, flops, bytes * cost.passes));
}

Prices::Prices(const Module &module, const Graph &graph, const CompileOptions &options, LayoutTable &layouts)
    : options(options), layouts(layouts), types(module, graph, options), isActive(graph.nodes.size()),
      isWeight(findWeightNodes(graph)), stateCounts(findStateCounts(module, options)),
      speeds(relativeSpeeds(options.cluster, options.precision)) {
  if (isDifferentiated(graph.name))
    isActive = findActiveNodes(module, graph);
  else
    residency = residencyOf(graph, options.batch);
}

llvm::ArrayRef<Prices::Straggler> Prices::stragglersOf(LayoutId id) {
  stragglers.resize(layouts.size());
  if (!stragglers[id].empty())
    return stragglers[id];
  // Among members of one speed and weight, the first has the largest shard.
  const Layout &layout = layouts[id];
  const DeviceGroup &group = layout.group;
  std::set<std::pair<double, int>> seen;
  for (auto [rank, device] : llvm::enumerate(group.devices))
    if (seen.emplace(speeds[device], group.weights.empty() ? 1 : group.weights[rank]).second)
      stragglers[id].push_back(
          {&options.cluster.devices[device], layout.shareOf(static_cast<int>(rank), options.batch)});
  return stragglers[id];
}

std::vector<double> Prices::sharesByDevice(LayoutId id) const {
  std::vector<double> shares(options.cluster.size());
  for (auto [rank, device] : llvm::enumerate(layouts[id].group.devices))
    shares[device] = layouts[id].shareOf(static_cast<int>(rank), options.batch);
  return shares;
}

double Prices::bytesOf(Value value) const {
  return static_cast<double>(value->type.elementCount().at(options.batch)) *
         static_cast<double>(types.bytesPerElement(value));
}

/// A broadcast or a constant is never read at its full size.
double Prices::storedBytesOf(Value value) const {
  while (value->op->kind == OpKind::View)
    value = value->inputs[0];
  return value->op->kind == OpKind::Source && value->op->element ? 0 : bytesOf(value);
}

Price Prices::ofNode(const Node &node, const Choice &choice) {
  Cost cost = node.op->cost(node);
  double resultBytes = bytesOf(&node);
  double seconds = 0;
  for (auto [member, straggler] : llvm::enumerate(stragglersOf(choice.work))) {
    double bytes = resultBytes * stragglersOf(choice.result)[member].share;
    for (auto [input, layout] : llvm::zip(node.inputs, choice.operands))
      bytes += std::min(bytesOf(input) * stragglersOf(layout)[member].share, storedBytesOf(input));
    seconds = std::max(seconds, workSeconds(node, cost, *straggler.device, options, straggler.share, bytes));
  }
  if (choice.exchanges > 0)
    seconds += choice.exchanges * secondsOf(pathOf(choice.exchangeFrom, choice.exchangeTo).forward,
                                            choice.exchangedBytes.at(options.batch), /*isWeight=*/false);
  // A concatenation's gradients are views of one tensor, and no op has more than two operands' worth of work.
  auto gradientCount = std::min<int64_t>(
      2, llvm::count_if(node.inputs, [&](Value input) { return isActive[node.id] && isActive[input->id]; }));
  return {.seconds = seconds * static_cast<double>(1 + gradientCount) +
                     tieBreakSeconds * layouts[choice.result].group.size(),
          .residentBytes = resultBytes * cost.passes * residency,
          .holder = choice.result};
}

Price Prices::ofHome(const Node &access, LayoutId home) {
  Traffic traffic = trafficOf(&access);
  auto bytes = static_cast<double>(access.type.sizeBytes(1));
  Price price{.residentBytes = static_cast<double>(access.type.elementCount().at(1) *
                                                   types.bytesPerElementAtHome(&access)),
              .holder = home};
  if (traffic.hasGradient) {
    // The update reads the gradient, and reads and writes the parameter and its state.
    int kept = 1 + stateCounts.lookup(access.symbol());
    for (const Straggler &member : stragglersOf(home))
      price.seconds =
          std::max(price.seconds, kernelSeconds(*member.device, 0, bytes * member.share * (1 + 2 * kept)));
    price.gradientSeconds = secondsOf(pathOf(layouts.idOf(layouts[home].dual()), home).forward,
                                      traffic.gradientBytes, traffic.isWeight);
    price.residentBytes += bytes * kept;
  }
  price.seconds += tieBreakSeconds * layouts[home].group.size();
  return price;
}

Prices::Hop Prices::hopOf(const Layout &from, const Layout &to) {
  std::tuple key(layouts.idOf(from.group), layouts.idOf(to.group), axisOfConversion(from, to));
  auto link = links.find(key);
  if (link == links.end())
    link = links.emplace(key, linkFor(options.cluster, from, to)).first;
  // Between two parallel groups no library collective fits, so the pieces are packed and sent one by one.
  bool isPiecewise = from.group != to.group && from.group.size() > 1 && to.group.size() > 1;
  return {&link->second, collectiveFor(from, to), shareInLine(from, to, options.batch),
          isPiecewise ? 2.0 : 1.0};
}

const Prices::Path &Prices::pathOf(LayoutId from, LayoutId to) {
  auto [entry, isNew] = paths.try_emplace({from, to});
  if (isNew) {
    const Layout *held = &layouts[from];
    for (const Layout &next : conversionPath(layouts[from], layouts[to])) {
      entry->second.forward.push_back(hopOf(*held, next));
      entry->second.backward.push_back(hopOf(next.dual(), held->dual()));
      held = &next;
    }
  }
  return entry->second;
}

double Prices::secondsOf(llvm::ArrayRef<Hop> hops, int64_t bytes, bool isWeight) {
  using enum plan::CollectiveKind;
  double seconds = 0;
  for (const Hop &hop : hops) {
    TransferTime time = hop.link->time(hop.kind, hop.share * static_cast<double>(bytes));
    // Weights and their gradients travel in packs, whose members share one latency.
    constexpr double usualPackSize = 16;
    bool isPacked = isWeight && llvm::is_contained({Broadcast, Reduce, AllReduce}, hop.kind);
    seconds += tieBreakSeconds + time.streamSeconds +
               hop.latencies * time.latencySeconds / (isPacked ? usualPackSize : 1);
  }
  return seconds;
}

Traffic Prices::trafficOf(Value value) const {
  Extent count = value->type.elementCount();
  int64_t width = types.bytesPerElement(value);
  // Mixed precision sends every weight's gradient in bf16.
  int64_t gradientWidth = isWeight[value->id] && options.precision == plan::Precision::Bf16 ? 2 : width;
  return {(count * width).at(options.batch), (count * gradientWidth).at(options.batch), isWeight[value->id],
          isActive[value->id]};
}

Price Prices::ofConversion(const Traffic &traffic, LayoutId from, LayoutId to) {
  if (from == to)
    return {};
  const Path &path = pathOf(from, to);
  Price price{.seconds = secondsOf(path.forward, traffic.sizeBytes, traffic.isWeight),
              .residentBytes = static_cast<double>(traffic.sizeBytes) * residency,
              .holder = to};
  if (traffic.hasGradient)
    (traffic.isWeight ? price.gradientSeconds : price.seconds) +=
        secondsOf(path.backward, traffic.gradientBytes, traffic.isWeight);
  return price;
}

} // namespace allot
