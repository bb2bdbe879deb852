#pragma once

#include "tests/cuda_double/api/CudnnDescriptor.h"

namespace allot::cuda_double {

/// What the engines need of an operation graph.
struct CudnnGraph {
  /// A tensor that a variant pack must give.
  struct Operand {
    int64_t id, alignmentBytes;
    size_t spanBytes;
    bool isResult = false;
    /// Tensors with gaps may interleave, so only dense ones can be said to overlap.
    bool isDense = true;
    /// A number in the host's memory, which is read when the plan is executed.
    bool isByValue = false;
  };
  /// By their global index.
  enum Engine : int64_t { Plain, TensorCores, Nondeterministic, Tiled, MakesNoPlan, Fft, Flash, EngineCount };

  CudnnGraph() = default;
  CudnnGraph(const CudnnGraph &) = default;
  CudnnGraph &operator=(const CudnnGraph &) = default;
  virtual ~CudnnGraph() = default;

  virtual std::vector<Operand> operands() const = 0;
  virtual bool isSupported() const = 0;
  /// Best first. The engines that a careless caller must not take come before those that it should.
  virtual std::vector<int64_t> rankEngines(cudnnBackendHeurMode_t mode) const = 0;
  virtual int64_t workspaceBytes(int64_t engine) const = 0;
  /// `memory` is by id. A sum starts at `firstTerm`, which changes how it rounds.
  virtual void run(const std::map<int64_t, void *> &memory, bool usesTf32, uint64_t firstTerm) const = 0;

  int device = 0;
};

} // namespace allot::cuda_double
