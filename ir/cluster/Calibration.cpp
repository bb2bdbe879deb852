#include "ir/cluster/Calibration.h"

#include "ir/cluster/Timing.h"

#include <cmath>

namespace allot {
namespace {

/// In the order of `WorkRate`.
enum Term : uint8_t { Fixed, PerFlop, PerByte, PerCostlyByte };
constexpr int termCount = 4;
using Terms = std::array<double, termCount>;

/// More digits than any timing has would only clutter the cluster file.
double roundedToFourDigits(double value) {
  if (value == 0)
    return 0;
  double unit = std::pow(10, std::floor(std::log10(value)) - 3);
  return std::round(value / unit) * unit;
}

/// Least squares over the terms in `mask`, by elimination on the normal equations. Each error is weighted by
/// the inverse of its time: long steps count for more, as they do in a model, and short ones still count.
/// Nothing if a term comes out negative, or the timings cannot tell the terms apart.
std::optional<WorkRate> solve(llvm::ArrayRef<TimedWork> timings, unsigned mask) {
  std::array<Terms, termCount> matrix{};
  Terms right{}, diagonal{};
  for (const auto &[work, seconds] : timings) {
    Terms amounts = {1, work.flops, work.bytes, work.costlyBytes};
    for (int row = 0; row < termCount; ++row) {
      right[row] += amounts[row];
      for (int column = 0; column < termCount; ++column)
        matrix[row][column] += amounts[row] * amounts[column] / seconds;
    }
  }
  std::vector<int> used = {Fixed, PerFlop, PerByte, PerCostlyByte};
  llvm::erase_if(used, [&](int term) { return !(mask >> term & 1); });
  for (int term : used)
    diagonal[term] = matrix[term][term];
  constexpr double leastIndependence = 1e-3;
  for (int pivot : used) {
    if (matrix[pivot][pivot] <= leastIndependence * diagonal[pivot])
      return std::nullopt;
    for (int row : used) {
      double factor = row == pivot ? 0 : matrix[row][pivot] / matrix[pivot][pivot];
      right[row] -= factor * right[pivot];
      for (int column : used)
        matrix[row][column] -= factor * matrix[pivot][column];
    }
  }
  Terms solution{};
  for (int term : used)
    if ((solution[term] = right[term] / matrix[term][term]) <= 0)
      return std::nullopt;
  return WorkRate{solution[Fixed], solution[PerFlop], solution[PerByte], solution[PerCostlyByte]};
}

/// Every rate has the term that rules large work of its kind.
std::optional<WorkRate> fitRate(llvm::ArrayRef<TimedWork> timings, Term ruling) {
  std::optional<WorkRate> best;
  double leastError = 0;
  for (unsigned mask = 1; mask < 1 << termCount; ++mask) {
    if (!(mask >> ruling & 1) || llvm::popcount(mask) >= std::ssize(timings))
      continue;
    std::optional<WorkRate> rate = solve(timings, mask);
    if (!rate)
      continue;
    double error = 0;
    for (const auto &[work, seconds] : timings)
      error += std::pow(rate->secondsOf(work) - seconds, 2) / seconds;
    if (!best || error < leastError) {
      best = rate;
      leastError = error;
    }
  }
  if (!best)
    return std::nullopt;
  // The weights favour timings that came out short, so the sum is put right.
  double measured = 0, fitted = 0;
  for (const auto &[work, seconds] : timings) {
    measured += seconds;
    fitted += best->secondsOf(work);
  }
  for (double *term :
       {&best->seconds, &best->secondsPerFlop, &best->secondsPerByte, &best->secondsPerCostlyByte})
    *term = roundedToFourDigits(*term * measured / fitted);
  return best;
}

/// Changes the links of the kind that limits `devices`.
void changeLinks(const Cluster &cluster, Network &network, llvm::ArrayRef<int> devices,
                 llvm::function_ref<void(Link &)> change) {
  Link limiting = *GroupLink(cluster, devices).limitingLink();
  if (limiting.path == LinkPath::BetweenHosts) {
    change(network.betweenHosts);
    return;
  }
  for (auto [position, a] : llvm::enumerate(devices))
    for (int b : devices.take_front(position))
      if (Link link = network.between(a, b); link.isNvLink() == limiting.isNvLink()) {
        change(link);
        network.connect(a, b, link);
      }
}

/// Matches the largest message by the rate, and the smallest by the latency, where each rules its time.
/// `network` is the cluster's.
void scaleLinks(const Cluster &cluster, Network &network, const MeasuredCollective &collective,
                bool isOneWay) {
  auto modelAt = [&](const MeasuredCollective::Point &point) {
    return GroupLink(cluster, collective.devices).modelledTime(collective.kind, point.wholeBytes);
  };
  const MeasuredCollective::Point &smallest = collective.points.front(), &largest = collective.points.back();
  constexpr double mostLatencyBytes = 1 << 14, fewestRateBytes = 1 << 18;
  // Each bears a little on the other's time, so they are set in turn.
  constexpr int roundCount = 6;
  for (int round = 0; round < roundCount; ++round) {
    if (largest.wholeBytes >= fewestRateBytes)
      changeLinks(cluster, network, collective.devices,
                  [&, gain = modelAt(largest).total() / largest.seconds](Link &link) {
                    link.oneWayBytesPerSecond = roundedToFourDigits(link.oneWayBytesPerSecond * gain);
                    if (!isOneWay)
                      link.bytesPerSecond = roundedToFourDigits(link.bytesPerSecond * gain);
                  });
    if (smallest.wholeBytes <= mostLatencyBytes && !isOneWay)
      changeLinks(cluster, network, collective.devices,
                  [gain = smallest.seconds / modelAt(smallest).total()](Link &link) {
                    link.latencySeconds = roundedToFourDigits(link.latencySeconds * gain);
                  });
  }
}

} // namespace

MeasuredRates fitRates(llvm::ArrayRef<TimedWork> timings) {
  std::array<std::vector<TimedWork>, workKindCount> byKind;
  for (const TimedWork &timing : timings)
    if (timing.seconds > 0)
      byKind[static_cast<size_t>(timing.work.kind)].push_back(timing);
  MeasuredRates rates;
  for (auto [kind, ofKind] : llvm::enumerate(byKind))
    rates.byKind[kind] = fitRate(ofKind, routineOf(static_cast<WorkKind>(kind)) ? PerFlop : PerByte);
  return rates;
}

void tidyPoints(std::vector<MeasuredCollective::Point> &points) {
  std::ranges::sort(points, {}, [](const auto &point) { return std::pair(point.wholeBytes, point.seconds); });
  points.erase(std::ranges::unique(points, {}, &MeasuredCollective::Point::wholeBytes).begin(), points.end());
  for (size_t i = points.size(); i-- > 1;)
    points[i - 1].seconds = std::min(points[i - 1].seconds, points[i].seconds);
}

void addMeasuredCollective(Cluster &cluster, MeasuredCollective collective) {
  using enum plan::CollectiveKind;
  tidyPoints(collective.points);
  llvm::sort(collective.devices);
  auto network = std::make_shared<Network>(*cluster.network);
  cluster.network = network;
  auto isEarlier = [&](plan::CollectiveKind kind) {
    return [&, kind](const MeasuredCollective &other) {
      return other.kind == kind && other.devices == collective.devices;
    };
  };
  llvm::erase_if(network->measured, isEarlier(collective.kind));

  // An all-reduce is the best witness of the two-way rate.
  bool isOneWay = collective.devices.size() == 2 && collective.kind == Broadcast;
  bool isTwoWay = llvm::is_contained({AllReduce, AllGather, ReduceScatter, AllToAll}, collective.kind);
  if (isOneWay || (isTwoWay && llvm::none_of(network->measured, isEarlier(AllReduce))))
    scaleLinks(cluster, *network, collective, isOneWay);
  network->measured.push_back(std::move(collective));
}

} // namespace allot
