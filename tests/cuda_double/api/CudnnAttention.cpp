#include "tests/cuda_double/api/CudnnAttention.h"

#include "ir/support/Bfloat.h"
#include "tests/cuda_double/core/Arithmetic.h"

#include <algorithm>
#include <cmath>

namespace allot::cuda_double {
namespace {

using Values = std::vector<float>;

struct Tensor {
  explicit Tensor(const Descriptor &tensor)
      : id(tensor.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        alignmentBytes(tensor.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
        type(tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
        isVirtual(tensor.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0),
        isByValue(tensor.value<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0),
        view{tensor.values<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
             tensor.values<int64_t>(CUDNN_ATTR_TENSOR_STRIDES), type == CUDNN_DATA_BFLOAT16} {
    require(view.dims.size() == 4, "attention's tensors have four dimensions");
  }

  int64_t id, alignmentBytes;
  cudnnDataType_t type;
  bool isVirtual, isByValue;
  View view;
};

/// The operands come first, and the result last.
struct Operation {
  cudnnBackendDescriptorType_t type;
  std::vector<Tensor> tensors;
  /// A pointwise mode, or a reduction's operator.
  int function = 0;
  int64_t axis = 0;

  const Sizes &dimsOf(size_t index) const { return tensors[index].view.dims; }
  const Sizes &resultDims() const { return tensors.back().view.dims; }
};

void roundToHalves(Values &values) {
  for (float &value : values)
    value = static_cast<float>(Bfloat(value));
}

/// Calls `visit(index, smallIndex, step)` for each row of `dims`. Each axis of `small` divides that of
/// `dims`, and one of its elements stands for a run of neighbours. `step` is 0 if its rows have one element.
template <typename Visit> void forEachRow(const Sizes &dims, const Sizes &small, Visit visit) {
  int64_t index = 0;
  for (int64_t b = 0; b < dims[0]; ++b)
    for (int64_t h = 0; h < dims[1]; ++h)
      for (int64_t r = 0; r < dims[2]; ++r, index += dims[3]) {
        int64_t matrix = b * small[0] / dims[0] * small[1] + h * small[1] / dims[1];
        visit(index, (matrix * small[2] + r * small[2] / dims[2]) * small[3], small[3] > 1 ? 1 : 0);
      }
}

Values stretch(const Values &values, const Sizes &from, const Sizes &to) {
  Values result(View{to}.count());
  forEachRow(to, from, [&](int64_t index, int64_t source, int64_t step) {
    for (int64_t column = 0; column < to[3]; ++column)
      result[index + column] = values[source + column * step];
  });
  return result;
}

size_t arityOf(int mode) {
  switch (mode) {
  case CUDNN_POINTWISE_EXP:
  case CUDNN_POINTWISE_LOG:
  case CUDNN_POINTWISE_GEN_INDEX:
    return 1;
  case CUDNN_POINTWISE_ADD:
  case CUDNN_POINTWISE_SUB:
  case CUDNN_POINTWISE_MUL:
  case CUDNN_POINTWISE_DIV:
  case CUDNN_POINTWISE_CMP_GE:
  case CUDNN_POINTWISE_CMP_GT:
    return 2;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return 3;
  default:
    breach("the double does not model pointwise mode ", mode, " in attention");
  }
}

Values applyPointwise(const Operation &operation, std::vector<Values> operands) {
  const Sizes &dims = operation.resultDims();
  for (size_t i = 0; i < operands.size(); ++i)
    if (operation.dimsOf(i) != dims)
      operands[i] = stretch(operands[i], operation.dimsOf(i), dims);
  Values &x = operands[0];
  const Values &b = operands[std::min<size_t>(1, operands.size() - 1)], &t = operands.back();
  auto map = [&](auto function) {
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = static_cast<float>(function(i));
    return std::move(x);
  };
  switch (operation.function) {
  case CUDNN_POINTWISE_EXP:
    return map([&](size_t i) { return std::exp(x[i]); });
  case CUDNN_POINTWISE_LOG:
    return map([&](size_t i) { return std::log(x[i]); });
  case CUDNN_POINTWISE_GEN_INDEX:
    return map([&](size_t i) { return (operation.axis == 3 ? i : i / dims[3]) % dims[operation.axis]; });
  case CUDNN_POINTWISE_ADD:
    return map([&](size_t i) { return x[i] + b[i]; });
  case CUDNN_POINTWISE_SUB:
    return map([&](size_t i) { return x[i] - b[i]; });
  case CUDNN_POINTWISE_MUL:
    return map([&](size_t i) { return x[i] * b[i]; });
  case CUDNN_POINTWISE_DIV:
    return map([&](size_t i) { return x[i] / b[i]; });
  case CUDNN_POINTWISE_CMP_GE:
    return map([&](size_t i) { return x[i] >= b[i]; });
  case CUDNN_POINTWISE_CMP_GT:
    return map([&](size_t i) { return x[i] > b[i]; });
  default:
    return map([&](size_t i) { return t[i] != 0 ? x[i] : b[i]; });
  }
}

Values reduce(const Operation &operation, const Values &terms) {
  bool isSum = operation.function == CUDNN_REDUCE_TENSOR_ADD;
  Values result(operation.tensors.back().view.count(), isSum ? 0 : -INFINITY);
  forEachRow(operation.dimsOf(0), operation.resultDims(), [&](int64_t index, int64_t target, int64_t step) {
    for (int64_t column = 0; column < operation.dimsOf(0)[3]; ++column) {
      float &own = result[target + column * step], term = terms[index + column];
      own = isSum ? own + term : std::max(own, term);
    }
  });
  return result;
}

/// Tensor cores take both factors as bf16. Neighbouring heads of `a` may share one of `b`.
Values multiply(const Operation &operation, Values a, Values b, uint64_t firstTerm) {
  roundToHalves(a);
  roundToHalves(b);
  const Sizes &dims = operation.resultDims();
  int64_t m = dims[2], n = dims[3], k = operation.dimsOf(0)[3], sharing = dims[1] / operation.dimsOf(1)[1];
  Values c(View{dims}.count());
  for (int64_t matrix = 0; matrix < dims[0] * dims[1]; ++matrix)
    accumulate({m, n, k, &a[matrix * m * k], k, 1, &b[matrix / sharing * k * n], n, &c[matrix * m * n], n,
                firstTerm});
  return c;
}

Sizes swapLastTwo(Sizes sizes) {
  std::swap(sizes[2], sizes[3]);
  return sizes;
}

Values transpose(const Operation &operation, const Values &values) {
  const Sizes &dims = operation.dimsOf(0);
  return View{swapLastTwo(dims), {dims[1] * dims[2] * dims[3], dims[2] * dims[3], 1, dims[3]}}.gather(
      values.data());
}

Operation readOperation(const Descriptor &descriptor) {
  Operation operation{descriptor.type};
  auto take = [&](std::initializer_list<Descriptor::Name> names) {
    for (Descriptor::Name name : names)
      if (descriptor.has(name))
        operation.tensors.emplace_back(descriptor.child(name));
  };
  // Only heads come in groups. Any other axis is whole or has one element.
  auto stretches = [](const Sizes &small, const Sizes &large, bool hasGroups) {
    for (size_t axis = 0; axis < 4; ++axis)
      if (small[axis] != 1 &&
          (hasGroups && axis == 1 ? large[axis] % small[axis] : large[axis] - small[axis]) != 0)
        return false;
    return true;
  };
  if (descriptor.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
    const Descriptor &function = descriptor.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    operation.function = function.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    operation.axis = function.value<int64_t>(CUDNN_ATTR_POINTWISE_AXIS, -1);
    take({CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
          CUDNN_ATTR_OPERATION_POINTWISE_TDESC, CUDNN_ATTR_OPERATION_POINTWISE_YDESC});
    require(operation.tensors.size() == arityOf(operation.function) + 1,
            "the pointwise operation has the wrong number of operands");
    require(operation.function != CUDNN_POINTWISE_GEN_INDEX || operation.axis == 2 || operation.axis == 3,
            "an index is of the queries or of the keys");
    for (const Tensor &tensor : operation.tensors)
      require(stretches(tensor.view.dims, operation.resultDims(), false), "tensor ", tensor.id,
              " does not broadcast to the result");
  } else if (descriptor.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    operation.function = descriptor.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                             .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    take({CUDNN_ATTR_OPERATION_REDUCTION_XDESC, CUDNN_ATTR_OPERATION_REDUCTION_YDESC});
    require(operation.function == CUDNN_REDUCE_TENSOR_ADD || operation.function == CUDNN_REDUCE_TENSOR_MAX,
            "the double models only sums and maxima");
    require(stretches(operation.resultDims(), operation.dimsOf(0), true), "a reduction's shapes disagree");
  } else if (descriptor.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
    take({CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC,
          CUDNN_ATTR_OPERATION_MATMUL_CDESC});
    const Sizes &a = operation.dimsOf(0), &b = operation.dimsOf(1);
    require(a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2] &&
                operation.resultDims() == Sizes{a[0], a[1], a[2], b[3]},
            "a product's shapes disagree");
  } else {
    take({CUDNN_ATTR_OPERATION_RESHAPE_XDESC, CUDNN_ATTR_OPERATION_RESHAPE_YDESC});
    require(operation.tensors.size() == 2 && operation.resultDims() == swapLastTwo(operation.dimsOf(0)) &&
                operation.tensors[1].view.strides == swapLastTwo(operation.tensors[0].view.strides),
            "the double models only a reshape that swaps the last two axes");
  }
  return operation;
}

class AttentionGraph final : public CudnnGraph {
public:
  explicit AttentionGraph(const std::vector<Descriptor> &descriptors) {
    for (const Descriptor &descriptor : descriptors) {
      const Operation &operation = operations.emplace_back(readOperation(descriptor));
      for (const Tensor &tensor : operation.tensors) {
        bool isResult = &tensor == &operation.tensors.back();
        auto [known, isNew] = tensors.try_emplace(tensor.id, tensor);
        require(known->second.view.dims == tensor.view.dims && (isNew || !isResult),
                "two tensors have the id ", tensor.id);
        require(!isNew || isResult || !tensor.isVirtual, "virtual tensor ", tensor.id,
                " is read before it is made");
        require(!isResult || !tensor.isByValue, "a result is passed by value");
        lastReaders[tensor.id] = operations.size() - 1;
        if (isResult)
          results.insert(tensor.id);
      }
      if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        products.push_back(operation);
    }
  }

  std::vector<Operand> operands() const override {
    std::vector<Operand> real;
    for (const auto &[id, tensor] : tensors)
      if (const View &view = tensor.view; !tensor.isVirtual)
        real.push_back({id, tensor.alignmentBytes, view.spanBytes(), results.contains(id),
                        view.spanBytes() <= view.count() * view.elementBytes(), tensor.isByValue});
    return real;
  }

  bool isSupported() const override {
    return machine().settings.architecture >= 80 && (products.size() == 2 || isBackward()) &&
           std::ranges::all_of(tensors, [](const auto &entry) { return suitsEngines(entry.second); });
  }

  std::vector<int64_t> rankEngines(cudnnBackendHeurMode_t mode) const override {
    if (mode == CUDNN_HEUR_MODE_FALLBACK || machine().faults.strikes("no-attention-engines"))
      return {};
    return {Nondeterministic, MakesNoPlan, Flash};
  }

  /// As cuDNN 9.19 asks: the scores' gradient in whole blocks, and each head's term of its group's gradients.
  int64_t workspaceBytes(int64_t /*engine*/) const override {
    const Sizes &scores = products[0].resultDims();
    auto inBlocks = [](int64_t extent) { return (extent + 127) / 128 * 128; };
    int64_t halves = isBackward() ? scores[0] * scores[1] * inBlocks(scores[2]) * inBlocks(scores[3]) : 0;
    for (const Operation &product : products)
      if (const Tensor &result = product.tensors.back(); result.isVirtual && result.view.isHalf)
        halves += result.view.count();
    return 256 + 2 * halves;
  }

  void run(const std::map<int64_t, void *> &memory, bool /*usesTf32*/, uint64_t firstTerm) const override {
    std::map<int64_t, Values> live;
    for (size_t index = 0; index < operations.size(); ++index) {
      const Operation &operation = operations[index];
      std::vector<Values> operands;
      for (size_t i = 0; i + 1 < operation.tensors.size(); ++i) {
        const Tensor &tensor = operation.tensors[i];
        operands.push_back(tensor.isVirtual ? live.at(tensor.id) : load(tensor, memory.at(tensor.id)));
      }
      std::erase_if(live, [&](const auto &entry) { return lastReaders.at(entry.first) == index; });
      Values values = evaluate(operation, std::move(operands), firstTerm);
      const Tensor &result = operation.tensors.back();
      if (result.view.isHalf)
        roundToHalves(values);
      if (result.isVirtual)
        live[result.id] = std::move(values);
      else
        result.view.scatter(values, memory.at(result.id));
    }
  }

private:
  bool isBackward() const { return products.size() == 5; }

  /// Matrices are bf16, with rows of a multiple of 16 bytes, and what each query keeps is dense floats.
  static bool suitsEngines(const Tensor &tensor) {
    const auto &[dims, strides, isHalf] = tensor.view;
    if (tensor.isVirtual || tensor.isByValue)
      return true;
    if (!isHalf)
      return dims[3] == 1 && strides == Sizes{dims[1] * dims[2], dims[2], 1, 1};
    return tensor.alignmentBytes >= 16 && std::min(strides[2], strides[3]) == 1 &&
           std::ranges::count_if(strides, [](int64_t stride) { return stride % 8 != 0; }) == 1;
  }

  static Values load(const Tensor &tensor, const void *address) {
    if (tensor.type == CUDNN_DATA_INT32)
      return {static_cast<float>(*static_cast<const int32_t *>(address))};
    return tensor.view.gather(address);
  }

  static Values evaluate(const Operation &operation, std::vector<Values> operands, uint64_t firstTerm) {
    switch (operation.type) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return applyPointwise(operation, std::move(operands));
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return reduce(operation, operands[0]);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return multiply(operation, std::move(operands[0]), std::move(operands[1]), firstTerm);
    default:
      return transpose(operation, operands[0]);
    }
  }

  std::vector<Operation> operations, products;
  std::map<int64_t, Tensor> tensors;
  std::map<int64_t, size_t> lastReaders;
  std::set<int64_t> results;
};

} // namespace

std::shared_ptr<CudnnGraph> readAttention(const std::vector<Descriptor> &operations) {
  return std::make_shared<AttentionGraph>(operations);
}

} // namespace allot::cuda_double
