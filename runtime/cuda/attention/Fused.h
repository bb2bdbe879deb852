#pragma once

#include "ir/plan/Attention.h"
#include "runtime/cuda/Cudnn.h"
#include "runtime/cuda/PrepareContext.h"
#include "runtime/cuda/attention/AttentionGraph.h"

namespace allot::cuda {

/// Prepares the attention that one device runs on cuDNN's engines, and outlives it.
class FusedAttentions {
public:
  explicit FusedAttentions(Cudnn &cudnn) : cudnn(cudnn) {}

  /// Adds nothing, and sets `obstacle` to the reason, if cuDNN cannot compute the call.
  Status add(const plan::AttentionCall &call, const PrepareContext &context, std::string &obstacle);

private:
  struct Planned {
    std::optional<AttentionGraph> graph;
    /// Unset if cuDNN has none.
    std::optional<Engine> engine;
    bool hasRun = false;
  };

  Status findEngine(const FusedProblem &problem, Planned *&found);
  /// Drops the engine if it refuses to run.
  Status bindExecution(Planned &found, const OperationGraph::Pointers &pointers,
                       const PrepareContext &context, Action &action);

  Cudnn &cudnn;
  /// Planning compiles a kernel, and a network's layers repeat their problems.
  std::map<FusedProblem, Planned> planned;
};

} // namespace allot::cuda
