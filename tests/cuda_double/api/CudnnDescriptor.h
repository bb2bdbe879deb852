#pragma once

#include "tests/cuda_double/core/Streams.h"

#include <cudnn.h>

namespace allot::cuda_double {

struct CudnnHandle : LibraryHandle {
  static constexpr const char *kind = "cuDNN handle";

  cudaStream_t stream = nullptr;
};

struct CudnnGraph;

/// Any of the backend API's descriptors: a type, and a set of attributes.
struct Descriptor {
  static constexpr const char *kind = "cuDNN descriptor";
  using Name = cudnnBackendAttributeName_t;

  /// Values, or else copies of descriptors.
  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::string bytes;
    std::vector<Descriptor> descriptors;
  };

  cudnnBackendDescriptorType_t type;
  bool isFinal = false;
  std::map<Name, Attribute> attributes;
  /// Of an operation graph, and of what is made from one.
  std::shared_ptr<const CudnnGraph> graph;
  /// Whether a plan has been executed outside a capture.
  bool isWarm = false;

  /// Requires that this type has such an attribute.
  void set(Name name, cudnnBackendAttributeType_t valueType, int64_t count, const void *values);
  void get(Name name, cudnnBackendAttributeType_t valueType, int64_t room, int64_t *count,
           void *values) const;
  void requireMandatoryAttributes() const;

  bool has(Name name) const { return attributes.contains(name); }
  template <typename T> std::vector<T> values(Name name) const {
    if (!has(name))
      return {};
    const std::string &bytes = attributes.at(name).bytes;
    std::vector<T> result(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char *>(result.data()), bytes.size());
    return result;
  }
  template <typename T> T value(Name name, T otherwise = {}) const {
    return has(name) ? values<T>(name).front() : otherwise;
  }
  const Descriptor &child(Name name) const { return attributes.at(name).descriptors.front(); }

  template <typename T>
  void put(Name name, cudnnBackendAttributeType_t valueType, const std::vector<T> &list) {
    attributes[name] = {valueType, {reinterpret_cast<const char *>(list.data()), list.size() * sizeof(T)}};
  }
  void put(Name name, int64_t number) { put(name, CUDNN_TYPE_INT64, std::vector{number}); }
  void put(Name name, std::vector<Descriptor> list) {
    attributes[name] = {CUDNN_TYPE_BACKEND_DESCRIPTOR, {}, std::move(list)};
  }
};

bool isModelled(cudnnBackendDescriptorType_t type);

} // namespace allot::cuda_double
