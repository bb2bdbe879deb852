#pragma once

#include "runtime/cuda/Status.h"

#include <cudnn.h>

#include <deque>
#include <map>

namespace allot::cuda {

Status statusOf(cudnnStatus_t code, const char *call);

/// An object of cuDNN's backend API. The first failure sticks, and `finalize` reports it.
class Descriptor {
public:
  Descriptor() = default;
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T &value) {
    return set(name, type, 1, &value);
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Descriptor &value) {
    return set(name, value.get());
  }
  Descriptor &set(cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t value) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value);
  }
  Descriptor &set(cudnnBackendAttributeName_t name, llvm::ArrayRef<int64_t> values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                  const void *values);
  Status finalize();

  /// Reads up to `values.size()` values, and sets `count` to the number that there are.
  template <class T>
  Status read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
              llvm::MutableArrayRef<T> values, int64_t &count) const {
    ALLOT_CALL(cudnnBackendGetAttribute, get(), name, type, values.size(), &count, values.data());
    return {};
  }
  Status read(cudnnBackendAttributeName_t name, int64_t &value) const;

  cudnnBackendDescriptor_t get() const { return handle.get(); }

private:
  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
  Status status;
};

/// What engines are chosen for: a GPU by its handle, or, where there is none, a description of one.
struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  const Descriptor *deviceProperties = nullptr;
};

/// One way to run an `OperationGraph`.
struct Engine {
  /// Its place in cuDNN's ranking, which is the same for one graph, GPU and version.
  int rank = 0;
  /// cuDNN's own number for it.
  int64_t index = 0;
  int64_t workspaceBytes = 0;
  Descriptor configuration, plan;
};

/// cuDNN's graph of operations on tensors. While it is built, the first failure sticks, and `finalize`
/// reports it.
class OperationGraph {
public:
  using Numbers = llvm::SmallVector<int64_t, 6>;
  /// By unique id.
  using Pointers = std::map<int64_t, void *>;

  /// No engine asks for more.
  static constexpr int64_t fullAlignment = 16;

  OperationGraph(CudnnTarget target, bool allowsTensorCores)
      : target(target), allowsTensorCores(allowsTensorCores) {}

  /// Up to `limit` engines, best first by the heuristics, from `firstRank` on. They are deterministic,
  /// keep to the precision and need at most `workspaceBytes`.
  std::vector<Engine> findEngines(int64_t workspaceBytes, size_t limit, int firstRank = 0) const;

  /// Makes the variant pack that `cudnnBackendExecute` takes. It refers to the graph's scalars. Pointers to
  /// tensors that the graph lacks are left out.
  Status bind(const Pointers &pointers, void *workspace, Descriptor &pack) const;

protected:
  struct Shape {
    Numbers extents, strides;
    cudnnDataType_t type = CUDNN_DATA_FLOAT;
  };
  struct Tensor : Shape {
    cudnnBackendDescriptor_t descriptor = nullptr;
  };

  /// A tensor in memory. `id` is from 1 to 99.
  Tensor addTensor(int64_t id, Shape shape, int64_t alignmentBytes = fullAlignment);
  /// A tensor that only passes between operations.
  Tensor addVirtual(Shape shape);
  /// A number that is passed by value, with the rank of attention's tensors.
  Tensor addScalar(float value);
  Tensor addScalar(int32_t value);

  /// A descriptor that lasts as long as the graph. `finish` finalizes it.
  Descriptor &addPart(cudnnBackendDescriptorType_t type) { return parts.emplace_back(type); }
  cudnnBackendDescriptor_t finish(Descriptor &part);
  void finishOperation(Descriptor &operation) { operations.push_back(finish(operation)); }

  /// Each of these gives its result.
  struct Pointwise {
    cudnnPointwiseMode_t mode;
    cudnnDataType_t precision = CUDNN_DATA_FLOAT;
    /// For `CUDNN_POINTWISE_GEN_INDEX`.
    int64_t axis = 0;
  };
  Tensor addPointwise(Pointwise function, llvm::ArrayRef<Tensor> operands, Tensor result);
  Tensor addMatmul(const Tensor &lhs, const Tensor &rhs, Tensor result);
  Tensor addReduction(cudnnReduceTensorOp_t reduction, const Tensor &operand, Tensor result);
  Tensor addReshape(const Tensor &operand, Tensor result);

  Status finalize();

private:
  Tensor describeTensor(int64_t id, Shape shape, int64_t alignmentBytes, bool isVirtual, bool isByValue);
  Tensor addScalar(uint32_t bits, cudnnDataType_t type);
  Status rankEngines(cudnnBackendHeurMode_t mode, std::vector<Descriptor> &configurations) const;
  Status checkNotes(Engine &found, bool &allowed) const;
  Status makePlan(Engine &engine) const;

  CudnnTarget target;
  bool allowsTensorCores;
  Status status;
  int64_t nextId = 100;
  std::vector<int64_t> idsInMemory;
  /// The bits of each scalar, by id. cuDNN reads them when a plan is executed.
  mutable std::map<int64_t, uint32_t> scalars;
  /// They refer to each other, so they neither move nor die before the graph.
  std::deque<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> operations;
  Descriptor graph;
};

} // namespace allot::cuda
