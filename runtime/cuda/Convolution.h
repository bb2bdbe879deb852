#pragma once

#include "runtime/cuda/ConvolutionGraph.h"
#include "runtime/cuda/Cudnn.h"
#include "runtime/cuda/EngineChoices.h"
#include "runtime/cuda/Trials.h"

namespace allot::cuda {

/// An engine with the graph that it was made from.
struct ChosenEngine {
  std::shared_ptr<const ConvolutionGraph> graph;
  Engine engine;
};

/// Prepares one device's convolutions, which run on its compute stream, and outlives them.
class Convolutions {
public:
  Convolutions(Cudnn &cudnn, Trials &trials, EngineChoices &choices)
      : cudnn(cudnn), trials(trials), choices(choices) {}
  Status add(const plan::Convolution &original, const PrepareContext &context);

private:
  Cudnn &cudnn;
  Trials &trials;
  EngineChoices &choices;
  /// By problem: networks repeat their layers.
  std::map<std::string, ChosenEngine> engines;
};

} // namespace allot::cuda
