#include "passes/placement/Place.h"

#include "passes/Passes.h"
#include "passes/placement/Narrow.h"

#include <llvm/ADT/BitVector.h>

namespace allot {
namespace {

std::vector<int> devicesOf(const Graph &graph) {
  llvm::BitVector isUsed;
  for (const auto &node : graph.nodes)
    for (unsigned device : node->group.devices) {
      isUsed.resize(std::max<unsigned>(isUsed.size(), device + 1));
      isUsed.set(device);
    }
  return {isUsed.set_bits_begin(), isUsed.set_bits_end()};
}

/// By the search's own costs, for the first graph.
SearchSpace cheapestSpace(const Module &module, const CompileOptions &options, const PinTable &pins) {
  std::vector<SearchSpace> spaces = searchSpaces(options);
  if (spaces.size() == 1 || module.graphs.empty() || !devicesOf(module.graphs.front()).empty())
    return spaces.front();
  std::vector<double> seconds;
  seconds.reserve(spaces.size());
  for (const SearchSpace &space : spaces)
    seconds.push_back(
        GraphSearch(module, module.graphs.front(), options, space, pins).problem.solve({}).seconds);
  auto least = llvm::min_element(seconds);
  return spaces[isWorthAGrid(*least, seconds.front()) ? least - seconds.begin() : 0];
}

/// The pass by itself has no estimates of the units, and shares them out in equal numbers.
llvm::Expected<SearchSpace> evenMeshSpace(const Module &module, const CompileOptions &options) {
  Strategy degrees = degreesOf(options.strategy, options.cluster).value_or(Strategy());
  int64_t chunkCount = degrees.pipeline * options.interleave.value_or(1);
  UnitChain chain = findUnits(module.graphs.front(), module, chunkCount);
  ALLOT_TRY(checkDegrees(degrees, chain, options));
  Mesh mesh = Mesh::over(deviceOrder(options), degrees);
  std::vector<int> chunkEnds;
  for (int64_t chunk = 1; degrees.pipeline > 1 && chunk <= chunkCount; ++chunk)
    chunkEnds.push_back(static_cast<int>(chunk * std::ssize(chain.units) / chunkCount));
  mesh.assign(chain, chunkEnds);
  return meshSpace(std::move(mesh), options);
}

} // namespace

bool isWorthAGrid(double secondsOnGrid, double secondsWithout) {
  return secondsOnGrid < 0.98 * secondsWithout;
}

llvm::Expected<bool> placeModule(Module &module, const CompileOptions &options, const SearchSpace &space,
                                 const SearchWeights &weights) {
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  bool exact = true;
  std::vector<int> used;
  for (Graph &graph : module.graphs) {
    if (devicesOf(graph).empty()) {
      Decisions decisions(module, graph, options, used.empty() ? space : space.narrowedTo(used), pins);
      Answer answer = options.strategy.kind == Strategy::Random
                          ? Answer{.values = decisions.draw(options.strategy.seed)}
                          : decisions.price().solve(weights);
      exact = exact && answer.exact;
      ALLOT_TRY(applyPlacement(module, graph, decisions.placementOf(answer.values)));
    }
    if (used.empty())
      used = devicesOf(graph);
  }
  return exact;
}

llvm::Error place(Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  ALLOT_TRY(pins.checkAllMatch(module));
  ALLOT_TRY(narrowGraphs(module));
  if (Strategy::Kind kind = options.strategy.kind;
      (kind == Strategy::Fsdp || kind == Strategy::Degrees) && !module.graphs.empty()) {
    CompileOptions settled = options;
    if (kind == Strategy::Fsdp)
      settled.sharding = options.sharding.value_or(Sharding::Full);
    ALLOT_ASSIGN(SearchSpace space, evenMeshSpace(module, settled));
    return placeModule(module, settled, space, {}).takeError();
  }
  return placeModule(module, options, cheapestSpace(module, options, pins), {}).takeError();
}

} // namespace allot
