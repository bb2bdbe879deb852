#include "tests/cuda_double/api/CudnnDescriptor.h"

#include "tests/cuda_double/api/CudnnConvolution.h"

#include <algorithm>

namespace allot::cuda_double {
namespace {

enum Use { Optional, Mandatory, OptionalList, MandatoryList };

/// An attribute that a caller may set.
struct Rule {
  cudnnBackendDescriptorType_t owner;
  Descriptor::Name name;
  const char *spelling;
  cudnnBackendAttributeType_t type;
  Use use;
  std::optional<cudnnBackendDescriptorType_t> childType;
};

#define RULE(owner, name, type, ...)                                                                         \
  {CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_ATTR_##name, #name, CUDNN_TYPE_##type, __VA_ARGS__}
#define TENSOR_RULE(operation, port, use)                                                                    \
  RULE(OPERATION_##operation, OPERATION_##operation##_##port, BACKEND_DESCRIPTOR, use,                       \
       CUDNN_BACKEND_TENSOR_DESCRIPTOR)

std::vector<Rule> makeRules() {
  std::vector<Rule> rules = {
      RULE(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE, Mandatory),
      RULE(TENSOR, TENSOR_DIMENSIONS, INT64, MandatoryList),
      RULE(TENSOR, TENSOR_STRIDES, INT64, MandatoryList),
      RULE(TENSOR, TENSOR_UNIQUE_ID, INT64, Mandatory),
      RULE(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64, Mandatory),
      RULE(TENSOR, TENSOR_IS_VIRTUAL, BOOLEAN, Optional),
      RULE(TENSOR, TENSOR_IS_BY_VALUE, BOOLEAN, Optional),
      RULE(DEVICEPROP, DEVICEPROP_HANDLE, HANDLE, Mandatory),
      RULE(MATMUL, MATMUL_COMP_TYPE, DATA_TYPE, Mandatory),
      RULE(OPERATION_MATMUL, OPERATION_MATMUL_DESC, BACKEND_DESCRIPTOR, Mandatory,
           CUDNN_BACKEND_MATMUL_DESCRIPTOR),
      TENSOR_RULE(MATMUL, ADESC, Mandatory),
      TENSOR_RULE(MATMUL, BDESC, Mandatory),
      TENSOR_RULE(MATMUL, CDESC, Mandatory),
      RULE(REDUCTION, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, Mandatory),
      RULE(REDUCTION, REDUCTION_COMP_TYPE, DATA_TYPE, Mandatory),
      RULE(OPERATION_REDUCTION, OPERATION_REDUCTION_DESC, BACKEND_DESCRIPTOR, Mandatory,
           CUDNN_BACKEND_REDUCTION_DESCRIPTOR),
      TENSOR_RULE(REDUCTION, XDESC, Mandatory),
      TENSOR_RULE(REDUCTION, YDESC, Mandatory),
      TENSOR_RULE(RESHAPE, XDESC, Mandatory),
      TENSOR_RULE(RESHAPE, YDESC, Mandatory),
      RULE(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE, Mandatory),
      RULE(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, Mandatory),
      RULE(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64, Mandatory),
      RULE(CONVOLUTION, CONVOLUTION_DILATIONS, INT64, MandatoryList),
      RULE(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64, MandatoryList),
      RULE(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64, MandatoryList),
      RULE(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64, MandatoryList),
      RULE(POINTWISE, POINTWISE_MODE, POINTWISE_MODE, Mandatory),
      RULE(POINTWISE, POINTWISE_MATH_PREC, DATA_TYPE, Mandatory),
      RULE(POINTWISE, POINTWISE_AXIS, INT64, Optional),
      RULE(POINTWISE, POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, Optional),
      RULE(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR, BACKEND_DESCRIPTOR, Mandatory,
           CUDNN_BACKEND_POINTWISE_DESCRIPTOR),
      TENSOR_RULE(POINTWISE, XDESC, Mandatory),
      TENSOR_RULE(POINTWISE, BDESC, Optional),
      TENSOR_RULE(POINTWISE, TDESC, Optional),
      TENSOR_RULE(POINTWISE, YDESC, Mandatory),
      RULE(OPERATION_POINTWISE, OPERATION_POINTWISE_ALPHA1, FLOAT, Optional),
      RULE(OPERATION_POINTWISE, OPERATION_POINTWISE_ALPHA2, FLOAT, Optional),
      RULE(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE, Mandatory),
      RULE(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, MandatoryList),
      RULE(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, Mandatory,
           CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR),
      RULE(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE, Mandatory),
      RULE(ENGINE, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, Mandatory,
           CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR),
      RULE(ENGINE, ENGINE_GLOBAL_INDEX, INT64, Mandatory),
      RULE(KNOB_CHOICE, KNOB_CHOICE_KNOB_TYPE, KNOB_TYPE, Mandatory),
      RULE(KNOB_CHOICE, KNOB_CHOICE_KNOB_VALUE, INT64, Mandatory),
      RULE(ENGINECFG, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, Mandatory, CUDNN_BACKEND_ENGINE_DESCRIPTOR),
      RULE(ENGINECFG, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, OptionalList,
           CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR),
      RULE(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE, Mandatory),
      RULE(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, Mandatory,
           CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
      RULE(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64, MandatoryList),
      RULE(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR, MandatoryList),
      RULE(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR, Optional),
  };
  for (const ConvolutionAttributes &names : convolutionAttributes) {
    for (Descriptor::Name tensor : names.tensors)
      rules.push_back({names.type, tensor, "a convolution's tensor", CUDNN_TYPE_BACKEND_DESCRIPTOR, Mandatory,
                       CUDNN_BACKEND_TENSOR_DESCRIPTOR});
    rules.push_back({names.type, names.geometry, "CONV_DESC", CUDNN_TYPE_BACKEND_DESCRIPTOR, Mandatory,
                     CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR});
    rules.push_back({names.type, names.alpha, "ALPHA", CUDNN_TYPE_FLOAT, Mandatory});
    rules.push_back({names.type, names.beta, "BETA", CUDNN_TYPE_FLOAT, Mandatory});
  }
  return rules;
}

const std::vector<Rule> &rules() {
  static const auto *all = new std::vector(makeRules());
  return *all;
}

size_t valueBytes(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
  case CUDNN_TYPE_CHAR:
    return 1;
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_VOID_PTR:
    return 8;
  default:
    return 4;
  }
}

} // namespace

bool isModelled(cudnnBackendDescriptorType_t type) { return std::ranges::count(rules(), type, &Rule::owner); }

void Descriptor::set(Name name, cudnnBackendAttributeType_t valueType, int64_t count, const void *values) {
  require(!isFinal, "the descriptor is finalised");
  auto rule = std::ranges::find(rules(), name, &Rule::name);
  require(rule != rules().end() && rule->owner == type, "attribute ", name, " is not one of descriptor type ",
          type, " that the double models");
  require(valueType == rule->type, rule->spelling, " has attribute type ", rule->type, ", not ", valueType);
  bool isCountValid = rule->use == OptionalList    ? count >= 0
                      : rule->use == MandatoryList ? count > 0
                                                   : count == 1;
  require(isCountValid && (values || !count), rule->spelling, " cannot take ", count, " values from ",
          values);
  Attribute attribute{valueType};
  if (valueType != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    attribute.bytes.assign(static_cast<const char *>(values), count * valueBytes(valueType));
  else
    for (int64_t i = 0; i < count; ++i) {
      const Descriptor &given = *machine().lookup<Descriptor>(static_cast<void *const *>(values)[i]);
      require(given.isFinal, rule->spelling, " is given a descriptor that is not finalised");
      require(given.type == rule->childType.value_or(given.type), rule->spelling,
              " is given the wrong type of descriptor");
      attribute.descriptors.push_back(given);
    }
  attributes[name] = std::move(attribute);
}

void Descriptor::get(Name name, cudnnBackendAttributeType_t valueType, int64_t room, int64_t *count,
                     void *values) const {
  require(isFinal, "the descriptor is not finalised");
  require(has(name), "the descriptor has no attribute ", name, " that the double models");
  const Attribute &attribute = attributes.at(name);
  require(valueType == attribute.type, "attribute ", name, " has type ", attribute.type, ", not ", valueType);
  require(room == 0 || (room > 0 && values), "there is no room for the values");
  int64_t total = attribute.descriptors.size() + attribute.bytes.size() / valueBytes(valueType);
  int64_t copied = std::min(total, room);
  if (count)
    *count = room ? copied : total;
  attribute.bytes.copy(static_cast<char *>(values), copied * valueBytes(valueType));
  for (int64_t i = 0; i < copied && !attribute.descriptors.empty(); ++i) {
    Descriptor &target = *machine().lookup<Descriptor>(static_cast<void **>(values)[i]);
    require(target.type == attribute.descriptors[i].type, "a result needs a descriptor of type ",
            attribute.descriptors[i].type);
    target = attribute.descriptors[i];
  }
}

void Descriptor::requireMandatoryAttributes() const {
  for (const Rule &rule : rules())
    if (rule.owner == type && (rule.use == Mandatory || rule.use == MandatoryList))
      require(has(rule.name), rule.spelling, " is not set");
}

} // namespace allot::cuda_double
