#include "runtime/cuda/CudnnGraph.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>

namespace allot::cuda {
namespace {

bool isAllowed(cudnnBackendNumericalNote_t note, bool allowsTensorCores) {
  switch (note) {
  case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
    return allowsTensorCores;
  case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
  case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
  case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    return false;
  default:
    return true;
  }
}

} // namespace

Status statusOf(cudnnStatus_t code, const char *call) {
  if (code == CUDNN_STATUS_SUCCESS)
    return {};
  char detail[512] = "";
  cudnnGetLastErrorString(detail, sizeof(detail));
  std::string reason = cudnnGetErrorString(code);
  if (llvm::StringRef line = llvm::StringRef(detail).trim().split('\n').first; !line.empty())
    reason += " (" + line.str() + ")";
  return failedCall(call, reason,
                    code == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                        ? memoryRemedy
                        : "check that all of cuDNN 9's libraries are installed, for this version of CUDA");
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  status = statusOf(cudnnBackendCreateDescriptor(type, Out(handle)), "cudnnBackendCreateDescriptor");
}

Descriptor &Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                            const void *values) {
  if (status.ok())
    status = statusOf(cudnnBackendSetAttribute(get(), name, type, count, values), "cudnnBackendSetAttribute");
  return *this;
}

Status Descriptor::finalize() {
  return status.ok() ? statusOf(cudnnBackendFinalize(get()), "cudnnBackendFinalize") : status;
}

Status Descriptor::read(cudnnBackendAttributeName_t name, int64_t &value) const {
  int64_t count = 0;
  return read<int64_t>(name, CUDNN_TYPE_INT64, value, count);
}

cudnnBackendDescriptor_t OperationGraph::finish(Descriptor &part) {
  if (status.ok())
    status = part.finalize();
  return part.get();
}

OperationGraph::Tensor OperationGraph::describeTensor(int64_t id, Shape shape, int64_t alignmentBytes,
                                                      bool isVirtual, bool isByValue) {
  cudnnBackendDescriptor_t descriptor =
      finish(addPart(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                 .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, shape.type)
                 .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape.extents)
                 .set(CUDNN_ATTR_TENSOR_STRIDES, shape.strides)
                 .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
                 .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::min(alignmentBytes, fullAlignment))
                 .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, isVirtual)
                 .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, isByValue));
  return {std::move(shape), descriptor};
}

OperationGraph::Tensor OperationGraph::addTensor(int64_t id, Shape shape, int64_t alignmentBytes) {
  idsInMemory.push_back(id);
  return describeTensor(id, std::move(shape), alignmentBytes, /*isVirtual=*/false, /*isByValue=*/false);
}

OperationGraph::Tensor OperationGraph::addVirtual(Shape shape) {
  return describeTensor(nextId++, std::move(shape), fullAlignment, /*isVirtual=*/true, /*isByValue=*/false);
}

OperationGraph::Tensor OperationGraph::addScalar(uint32_t bits, cudnnDataType_t type) {
  scalars[nextId] = bits;
  return describeTensor(nextId++, {{1, 1, 1, 1}, {1, 1, 1, 1}, type}, fullAlignment, /*isVirtual=*/false,
                        /*isByValue=*/true);
}

OperationGraph::Tensor OperationGraph::addScalar(float value) {
  return addScalar(std::bit_cast<uint32_t>(value), CUDNN_DATA_FLOAT);
}

OperationGraph::Tensor OperationGraph::addScalar(int32_t value) {
  return addScalar(std::bit_cast<uint32_t>(value), CUDNN_DATA_INT32);
}

OperationGraph::Tensor OperationGraph::addPointwise(Pointwise function, llvm::ArrayRef<Tensor> operands,
                                                    Tensor result) {
  Descriptor &described = addPart(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                              .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, function.mode)
                              .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, function.precision);
  // By default a ReLU turns NaN into 0, which would rule out every engine that fuses it.
  if (function.mode == CUDNN_POINTWISE_RELU_FWD)
    described.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
  if (function.mode == CUDNN_POINTWISE_GEN_INDEX)
    described.set(CUDNN_ATTR_POINTWISE_AXIS, function.axis);
  Descriptor &operation = addPart(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                              .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finish(described))
                              .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor);
  constexpr std::array ports = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (auto [operand, port] : llvm::zip_first(operands, ports))
    operation.set(port, operand.descriptor);
  finishOperation(operation);
  return result;
}

OperationGraph::Tensor OperationGraph::addMatmul(const Tensor &lhs, const Tensor &rhs, Tensor result) {
  cudnnBackendDescriptor_t product =
      finish(addPart(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                 .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT));
  finishOperation(addPart(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, product)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs.descriptor)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs.descriptor)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor));
  return result;
}

OperationGraph::Tensor OperationGraph::addReduction(cudnnReduceTensorOp_t reduction, const Tensor &operand,
                                                    Tensor result) {
  cudnnBackendDescriptor_t described =
      finish(addPart(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                 .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, reduction)
                 .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT));
  finishOperation(addPart(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, described)
                      .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, operand.descriptor)
                      .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor));
  return result;
}

OperationGraph::Tensor OperationGraph::addReshape(const Tensor &operand, Tensor result) {
  finishOperation(addPart(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, operand.descriptor)
                      .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor));
  return result;
}

Status OperationGraph::finalize() {
  ALLOT_CHECK(status);
  graph = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  if (target.handle)
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, target.handle);
  return graph
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations.size(), operations.data())
      .finalize();
}

Status OperationGraph::rankEngines(cudnnBackendHeurMode_t mode,
                                   std::vector<Descriptor> &configurations) const {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  if (target.deviceProperties)
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.deviceProperties);
  ALLOT_CHECK(heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                  .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                  .finalize());
  // cuDNN fills in descriptors that we have made.
  std::vector<cudnnBackendDescriptor_t> handles;
  int64_t count = 0;
  auto readResults = [&] {
    return heuristics.read<cudnnBackendDescriptor_t>(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, handles, count);
  };
  ALLOT_CHECK(readResults());
  std::vector<Descriptor> results;
  while (std::cmp_less(results.size(), count))
    handles.push_back(results.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  ALLOT_CHECK(readResults());
  results.resize(std::min<size_t>(count, results.size()));
  configurations = std::move(results);
  return {};
}

Status OperationGraph::checkNotes(Engine &found, bool &allowed) const {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  int64_t count = 0;
  ALLOT_CHECK(found.configuration.read<cudnnBackendDescriptor_t>(
      CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, handle, count));
  // With room for the notes of later versions.
  std::array<cudnnBackendNumericalNote_t, 2 * size_t{CUDNN_NUMERICAL_NOTE_TYPE_COUNT}> notes{};
  ALLOT_CHECK(engine.read<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                       CUDNN_TYPE_NUMERICAL_NOTE, notes, count));
  allowed = llvm::all_of(llvm::ArrayRef(notes).take_front(count), [&](cudnnBackendNumericalNote_t note) {
    return isAllowed(note, allowsTensorCores);
  });
  return engine.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, found.index);
}

Status OperationGraph::makePlan(Engine &engine) const {
  engine.plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (target.handle)
    engine.plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, target.handle);
  else
    engine.plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.deviceProperties);
  ALLOT_CHECK(engine.plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.configuration).finalize());
  return engine.plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, engine.workspaceBytes);
}

// A heuristic may decline a graph, and an engine that it lists may decline to make a plan. Neither is an
// error.
std::vector<Engine> OperationGraph::findEngines(int64_t workspaceBytes, size_t limit, int firstRank) const {
  std::vector<Engine> engines;
  int rank = 0;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Descriptor> configurations;
    if (!rankEngines(mode, configurations).ok())
      continue;
    for (Descriptor &configuration : configurations) {
      Engine engine{.rank = rank++, .configuration = std::move(configuration)};
      bool allowed = false;
      if (engine.rank >= firstRank && checkNotes(engine, allowed).ok() && allowed && makePlan(engine).ok() &&
          engine.workspaceBytes <= workspaceBytes)
        engines.push_back(std::move(engine));
      if (engines.size() == limit)
        return engines;
    }
  }
  return engines;
}

Status OperationGraph::bind(const Pointers &pointers, void *workspace, Descriptor &pack) const {
  std::vector<int64_t> ids = idsInMemory;
  std::vector<void *> addresses;
  for (int64_t id : ids)
    addresses.push_back(pointers.at(id));
  for (auto &[id, bits] : scalars) {
    ids.push_back(id);
    addresses.push_back(&bits);
  }
  pack = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  return pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.size(), addresses.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
}

} // namespace allot::cuda
