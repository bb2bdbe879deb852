#include "runtime/cuda/Cudnn.h"

#include "runtime/cuda/Log.h"

namespace allot::cuda {

/// cuDNN's own description of the GPU, as JSON on one line. With it, cuDNN plans for that GPU on any machine.
static Status describeDevice(cudnnHandle_t handle, std::string &json) {
  Descriptor properties(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  ALLOT_CHECK(properties.set(CUDNN_ATTR_DEVICEPROP_HANDLE, CUDNN_TYPE_HANDLE, handle).finalize());
  int64_t sizeBytes = 0;
  ALLOT_CHECK(
      properties.read<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, {}, sizeBytes));
  json.resize(sizeBytes);
  ALLOT_CHECK(properties.read<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                    {json.data(), json.size()}, sizeBytes));
  std::erase_if(json, [](char c) { return c == '\0' || c == '\n'; });
  return {};
}

Status Cudnn::open() {
  if (owned)
    return {};
  ALLOT_CALL(cudnnCreate, Out(owned));
  ALLOT_CALL(cudnnSetStream, handle(), gpu.compute());
  if (std::string json; isLogging() && describeDevice(handle(), json).ok())
    logChoice("cudnn " + std::to_string(cudnnGetVersion()) + ": " + json);
  return {};
}

} // namespace allot::cuda
