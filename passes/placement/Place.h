#pragma once

#include "passes/placement/Decisions.h"

namespace allot {

/// The search over one graph in one space, ready to be solved under any weights. The module and the options
/// must outlive it.
struct GraphSearch {
  GraphSearch(const Module &module, const Graph &graph, const CompileOptions &options, SearchSpace space,
              const PinTable &pins)
      : space(std::move(space)), decisions(module, graph, options, this->space, pins),
        problem(decisions.price()) {}

  SearchSpace space;
  Decisions decisions;
  PlacementProblem problem;
};

/// Whether an answer on a grid gains enough over one without to be worth its further collectives.
bool isWorthAGrid(double secondsOnGrid, double secondsWithout);

/// Places each graph that is not placed yet, in order. The first to use a variable decides its home, and
/// later graphs keep to the devices of the first. Gives whether every search was exact.
llvm::Expected<bool> placeModule(Module &module, const CompileOptions &options, const SearchSpace &space,
                                 const SearchWeights &weights);

} // namespace allot
