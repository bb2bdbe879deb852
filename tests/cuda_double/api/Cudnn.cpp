// cuDNN's handles and backend API, and the engines that the double offers.
#include "tests/cuda_double/api/CudnnAttention.h"
#include "tests/cuda_double/api/CudnnConvolution.h"

#include <algorithm>
#include <cstdio>

using namespace allot::cuda_double;

namespace {

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  /// The knobs that a configuration must choose, each from 0 to `maxKnobValue`.
  std::vector<cudnnBackendKnobType_t> knobs;
  bool makesPlans = true;

  bool has(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes, note); }
};

constexpr int64_t engineCount = CudnnGraph::EngineCount, maxKnobValue = 3;

Engine engineAt(int64_t index) {
  require(index >= 0 && index < engineCount, "there is no engine ", index);
  const Engine engines[engineCount] = {{},
                                       {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {CUDNN_KNOB_TYPE_TILE_SIZE}},
                                       {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                                       {{}, {CUDNN_KNOB_TYPE_TILE_SIZE, CUDNN_KNOB_TYPE_STAGES}},
                                       {.makesPlans = false},
                                       {{CUDNN_NUMERICAL_NOTE_FFT}},
                                       {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {CUDNN_KNOB_TYPE_KERNEL_CFG}}};
  return engines[index];
}

void finalize(Descriptor &descriptor);

Descriptor makeConfiguration(const Descriptor &operationGraph, int64_t index) {
  Descriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR}, configuration{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR};
  engine.put(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {operationGraph});
  engine.put(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
  finalize(engine);
  std::vector<Descriptor> choices;
  for (cudnnBackendKnobType_t knob : engineAt(index).knobs) {
    Descriptor &choice = choices.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    choice.put(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, std::vector{knob});
    choice.put(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, static_cast<int64_t>(choices.size()));
    finalize(choice);
  }
  configuration.put(CUDNN_ATTR_ENGINECFG_ENGINE, {engine});
  configuration.put(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, choices);
  finalize(configuration);
  return configuration;
}

int64_t indexOf(const Descriptor &configuration) {
  return configuration.child(CUDNN_ATTR_ENGINECFG_ENGINE).value<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
}

Engine engineOf(const Descriptor &configuration) { return engineAt(indexOf(configuration)); }

void finalizeGraph(Descriptor &descriptor) {
  const std::vector<Descriptor> &operations =
      descriptor.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).descriptors;
  std::shared_ptr<CudnnGraph> graph = readConvolutionGraph(operations);
  if (!graph)
    graph = readAttention(operations);
  graph->device =
      machine().lookup<CudnnHandle>(descriptor.value<void *>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE))->device;
  descriptor.graph = std::move(graph);
  descriptor.put(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, engineCount);
}

void finalizeDeviceProperties(Descriptor &properties) {
  machine().lookup<CudnnHandle>(properties.value<void *>(CUDNN_ATTR_DEVICEPROP_HANDLE));
  std::string json =
      text(R"({"deviceVer":)", 10 * machine().settings.architecture, R"(,"deviceName":")", gpuName, R"("})");
  properties.put(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                 std::vector(json.begin(), json.end()));
}

void finalizeHeuristics(Descriptor &heuristics) {
  const Descriptor &operationGraph = heuristics.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  std::vector<Descriptor> results;
  if (const CudnnGraph &graph = *operationGraph.graph;
      graph.isSupported() && !machine().faults.strikes("no-engines"))
    for (int64_t index :
         graph.rankEngines(heuristics.value<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE)))
      results.push_back(makeConfiguration(operationGraph, index));
  heuristics.put(CUDNN_ATTR_ENGINEHEUR_RESULTS, results);
}

void finalizeEngine(Descriptor &engine) {
  engine.graph = engine.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).graph;
  engine.put(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
             engineAt(engine.value<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)).notes);
  engine.put(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::vector<int>());
}

void finalizeConfiguration(Descriptor &configuration) {
  configuration.graph = configuration.child(CUDNN_ATTR_ENGINECFG_ENGINE).graph;
  if (!configuration.has(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES))
    configuration.put(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, std::vector<Descriptor>());
  std::vector<cudnnBackendKnobType_t> chosen;
  for (const Descriptor &choice : configuration.attributes.at(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES).descriptors)
    if (choice.value<uint64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE) <= maxKnobValue)
      chosen.push_back(choice.value<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE));
  Engine engine = engineOf(configuration);
  if (!std::ranges::is_permutation(chosen, engine.knobs))
    throw Outcome{CUDNN_STATUS_NOT_SUPPORTED};
  configuration.put(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                    configuration.graph->workspaceBytes(indexOf(configuration)));
}

void finalizePlan(Descriptor &plan) {
  requireNoCapture();
  const Descriptor &configuration = plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  plan.graph = configuration.graph;
  int device = machine().lookup<CudnnHandle>(plan.value<void *>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE))->device;
  require(device == plan.graph->device && device == machine().useCurrentDevice(),
          "the plan's handle, the graph's handle and the current device disagree");
  if (!engineOf(configuration).makesPlans || !plan.graph->isSupported())
    throw Outcome{CUDNN_STATUS_NOT_SUPPORTED};
  plan.put(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
           configuration.value<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE));
}

std::map<int64_t, void *> readPack(const Descriptor &pack) {
  auto ids = pack.values<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  auto pointers = pack.values<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(ids.size() == pointers.size(), "the variant pack needs one pointer for each id");
  std::map<int64_t, void *> byId;
  for (size_t i = 0; i < ids.size(); ++i)
    require(byId.emplace(ids[i], pointers[i]).second, "the variant pack repeats id ", ids[i]);
  return byId;
}

void finalize(Descriptor &descriptor) {
  descriptor.requireMandatoryAttributes();
  switch (descriptor.type) {
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
    checkTensor(descriptor);
    break;
  case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
    checkGeometry(descriptor);
    break;
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
    finalizeGraph(descriptor);
    break;
  case CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR:
    finalizeDeviceProperties(descriptor);
    break;
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    finalizeHeuristics(descriptor);
    break;
  case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    finalizeEngine(descriptor);
    break;
  case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
    finalizeConfiguration(descriptor);
    break;
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
    finalizePlan(descriptor);
    break;
  case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
    readPack(descriptor);
    break;
  default:
    checkOperation(descriptor);
  }
  descriptor.isFinal = true;
}

Work bindPlan(const Descriptor &plan, const Descriptor &pack) {
  std::shared_ptr<const CudnnGraph> graph = plan.graph;
  std::map<int64_t, void *> pointers = readPack(pack);
  std::map<int64_t, void *> memory;
  auto scalars = std::make_shared<std::map<int64_t, uint32_t>>();
  Work work{"cuDNN's graph"};
  std::vector<Access> dense;
  for (const CudnnGraph::Operand &tensor : graph->operands()) {
    require(pointers.contains(tensor.id), "the variant pack lacks tensor ", tensor.id);
    void *address = pointers[tensor.id];
    if (tensor.isByValue) {
      require(!findAllocation(address), "tensor ", tensor.id,
              " is passed by value, and is not in the host's memory");
      memory[tensor.id] = &((*scalars)[tensor.id] = out(static_cast<const uint32_t *>(address)));
      continue;
    }
    Access access{tensor.isResult ? "the result" : "an operand", address, tensor.spanBytes, graph->device,
                  tensor.isResult};
    requireAligned(access.address, tensor.alignmentBytes, access.role);
    memory[tensor.id] = resolve(work.accesses.emplace_back(access));
    if (!tensor.isDense)
      continue;
    for (const Access &other : dense)
      require(!(access.isWrite || other.isWrite) || !access.overlaps(other), "the result overlaps tensor ",
              tensor.id);
    dense.push_back(access);
  }
  require(pointers.size() == memory.size(), "the variant pack names a tensor that is virtual or unknown");
  Access scratch{"the workspace", pack.value<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
                 plan.value<size_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE), graph->device, true};
  if (scratch.sizeBytes)
    requireAligned(scratch.address, 256, scratch.role);
  for (const Access &access : work.accesses)
    require(!scratch.overlaps(access), "the workspace overlaps ", access.role);
  void *scratchBytes = resolve(work.accesses.emplace_back(scratch));
  work.run = [=, keptAlive = scalars,
              engine = engineOf(plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG))] {
    poison(scratchBytes, scratch.sizeBytes);
    graph->run(memory, engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
               engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ? machine().random(UINT64_MAX) : 0);
  };
  return work;
}

Descriptor &findFinal(cudnnBackendDescriptor_t handle, cudnnBackendDescriptorType_t type, const char *role) {
  Descriptor &descriptor = *machine().lookup<Descriptor>(handle);
  require(descriptor.type == type && descriptor.isFinal, "an argument is not a finalised ", role);
  return descriptor;
}

cudnnStatus_t call(const std::function<void()> &body, bool needsDevice = false,
                   const char *function = __builtin_FUNCTION()) {
  constexpr Statuses onDevice = {CUDNN_STATUS_BAD_PARAM, CUDNN_STATUS_NOT_INITIALIZED,
                                 CUDNN_STATUS_NOT_INITIALIZED, CUDNN_STATUS_EXECUTION_FAILED};
  return cudnnStatus_t(runCall(function, needsDevice ? onDevice : Statuses{CUDNN_STATUS_BAD_PARAM}, body));
}

} // namespace

/// No release has this patch level, so a cache keyed on it keeps the double's engines apart.
size_t cudnnGetVersion() { return CUDNN_MAJOR * 10000 + CUDNN_MINOR * 100 + 99; }

size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
  case CUDNN_STATUS_SUCCESS:
    return "CUDNN_STATUS_SUCCESS";
  case CUDNN_STATUS_NOT_INITIALIZED:
    return "CUDNN_STATUS_NOT_INITIALIZED";
  case CUDNN_STATUS_BAD_PARAM:
    return "CUDNN_STATUS_BAD_PARAM";
  case CUDNN_STATUS_NOT_SUPPORTED:
    return "CUDNN_STATUS_NOT_SUPPORTED";
  case CUDNN_STATUS_EXECUTION_FAILED:
    return "CUDNN_STATUS_EXECUTION_FAILED";
  default:
    return "CUDNN_UNKNOWN_STATUS";
  }
}

void cudnnGetLastErrorString(char *message, size_t size) { std::snprintf(message, size, "%s", lastBreach()); }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return call([&] { machine().publish(handle, std::make_shared<CudnnHandle>()); }, true);
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return call([&] { machine().retire<CudnnHandle>(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  return call([&] {
    CudnnHandle &context = *machine().lookup<CudnnHandle>(handle);
    require(findStream(streamId).device == context.device, "the handle belongs to device ", context.device);
    context.stream = streamId;
  });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
  return call([&] {
    require(isModelled(descriptorType), "the double does not model descriptor type ", descriptorType);
    machine().publish(descriptor, std::make_shared<Descriptor>(descriptorType));
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return call([&] { machine().retire<Descriptor>(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements) {
  return call([&] {
    machine()
        .lookup<Descriptor>(descriptor)
        ->set(attributeName, attributeType, elementCount, arrayOfElements);
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
  return call([&] {
    machine()
        .lookup<Descriptor>(descriptor)
        ->get(attributeName, attributeType, requestedElementCount, elementCount, arrayOfElements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return call([&] { finalize(*machine().lookup<Descriptor>(descriptor)); });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  auto execute = [&] {
    CudnnHandle &context = *machine().lookup<CudnnHandle>(handle);
    Stream &stream = findLaunchStream(context.stream);
    Descriptor &plan = findFinal(executionPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, "plan");
    const Descriptor &pack = findFinal(variantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, "variant pack");
    require(plan.graph->device == context.device, "the plan was made for device ", plan.graph->device);
    require(plan.isWarm || !stream.capture, "the plan is captured before its first ordinary execution");
    context.submit(stream, bindPlan(plan, pack));
    plan.isWarm = true;
  };
  return call(execute, true);
}
