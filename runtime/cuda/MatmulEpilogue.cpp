#include "runtime/cuda/MatmulEpilogue.h"

#include "runtime/cuda/TileKernel.h"

namespace allot::cuda {
namespace {

using enum ScalarOp;
using plan::Matmul;

bool hasActivation(const Matmul &call) { return call.epilogue.relu || call.gelu != Matmul::None; }

/// cuBLASLt's A is our right side.
cublasLtEpilogue_t wholeEpilogueOf(const Matmul &call) {
  if (call.lhsSums || call.rhsSums)
    return call.lhsSums ? CUBLASLT_EPILOGUE_BGRADB : CUBLASLT_EPILOGUE_BGRADA;
  if (call.gelu == Matmul::Gradient)
    return CUBLASLT_EPILOGUE_DGELU;
  if (call.gelu == Matmul::Apply && call.preActivation)
    return call.epilogue.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  if (call.gelu == Matmul::Apply)
    return call.epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  if (call.epilogue.relu)
    return call.epilogue.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  return call.epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// The tensor at `address` in the buffer of `view`.
TileTensor tensorAt(const plan::View &view, const uint8_t *address, TileExtents strides,
                    const PrepareContext &context) {
  uint8_t *base = context.addressOf(view.buffer);
  return {base, context.typeOf(view), (address - base) / sizeInBytes(context.typeOf(view)), strides};
}

/// GELU is x times a gate, ½ (1 + tanh(√(2/π) (x + 0.044715 x³))). Gives GELU or its slope.
int geluOf(TileKernel &kernel, int x, bool givesSlope) {
  constexpr float scale = 0.7978845608F, cubic = 0.044715F;
  auto times = [&](int a, int b) { return kernel.compute(Mul, {a, b}); };
  auto line = [&](int value, float slope, float intercept) {
    return kernel.compute(Add, {times(value, kernel.real(slope)), kernel.real(intercept)});
  };
  int square = times(x, x), tanh = kernel.compute(Tanh, {times(x, line(square, scale * cubic, scale))});
  int gate = line(tanh, 0.5F, 0.5F);
  if (!givesSlope)
    return times(x, gate);
  int gateSlope = times(line(times(tanh, tanh), -0.5F, 0.5F), line(square, 3 * scale * cubic, scale));
  return kernel.compute(Add, {gate, times(x, gateSlope)});
}

Status addSums(const Matmul &call, const Product &whole, const PrepareContext &context) {
  Matrices terms = call.lhsSums ? whole.lhs : whole.rhs.transposed();
  TileExtents strides = {0, 0, 0, terms.layout.leadingStride, 1};
  if (terms.layout.transposed)
    std::swap(strides[RowAxis], strides[ColumnAxis]);
  TileKernel kernel({1, 1, 1, terms.rows, terms.columns}, ColumnAxis);
  int sum = kernel.reduce(ReduceKind::Sum, kernel.load(tensorAt(call.lhsSums ? call.lhs : call.rhs,
                                                                terms.address, strides, context)));
  kernel.beginStage(/*loops=*/false);
  kernel.store(tensorAt(call.lhsSums ? *call.lhsSums : *call.rhsSums, whole.bias, {0, 0, 0, 1, 0}, context),
               sum);
  return kernel.addTo(context);
}

} // namespace

bool hasCostlyEpilogue(const Matmul &call) {
  return call.gelu != Matmul::None || call.lhsSums || call.rhsSums;
}

llvm::SmallVector<Fusion, 3> fusionsOf(const Matmul &call) {
  llvm::SmallVector<Fusion, 3> fusions = {Fusion::Whole};
  if (call.epilogue.bias && hasActivation(call))
    fusions.push_back(Fusion::Bias);
  if (wholeEpilogueOf(call) != CUBLASLT_EPILOGUE_DEFAULT)
    fusions.push_back(Fusion::Nothing);
  return fusions;
}

void describeEpilogue(const Matmul &call, Fusion fusion, const PrepareContext &context, Product &product) {
  if (fusion == Fusion::Nothing)
    return;
  product.epilogue = fusion == Fusion::Whole ? wholeEpilogueOf(call) : CUBLASLT_EPILOGUE_BIAS;
  for (const std::optional<plan::View> *vector : {&call.epilogue.bias, &call.lhsSums, &call.rhsSums})
    if (*vector)
      product.bias = context.addressOf(**vector);
  if (fusion == Fusion::Whole && call.preActivation)
    product.preActivation = context.addressOf(*call.preActivation);
}

Status addEpilogueKernel(const Matmul &call, Fusion fusion, const Product &whole,
                         const PrepareContext &context) {
  if (fusion == Fusion::Whole)
    return {};
  if (call.lhsSums || call.rhsSums)
    return addSums(call, whole, context);
  TileExtents strides = {0, 0, 0, whole.result.columns, 1};
  TileTensor result = tensorAt(call.result, whole.result.address, strides, context);
  auto preActivation = [&] { return tensorAt(*call.preActivation, whole.preActivation, strides, context); };
  TileKernel kernel({1, 1, 1, whole.count * whole.result.rows, whole.result.columns});
  int value = kernel.load(result);
  if (fusion == Fusion::Nothing && call.epilogue.bias)
    value = kernel.compute(
        Add, {value, kernel.load(tensorAt(*call.epilogue.bias, whole.bias, {0, 0, 0, 0, 1}, context))});
  if (call.epilogue.relu)
    value = kernel.compute(Max, {value, kernel.real(0)});
  if (call.gelu == Matmul::Gradient)
    value = kernel.compute(Mul, {value, geluOf(kernel, kernel.load(preActivation()), /*givesSlope=*/true)});
  if (call.gelu == Matmul::Apply) {
    if (call.preActivation)
      kernel.store(preActivation(), value);
    value = geluOf(kernel, value, /*givesSlope=*/false);
  }
  kernel.store(result, value);
  return kernel.addTo(context);
}

int64_t epilogueKernelBytes(const Matmul &call, Fusion fusion, const Product &product) {
  auto bytesOf = [&](const Matrices &matrices) {
    return product.count * matrices.rows * matrices.columns * sizeInBytes(matrices.type);
  };
  if (fusion == Fusion::Whole)
    return 0;
  if (call.lhsSums || call.rhsSums)
    return bytesOf(call.lhsSums ? product.lhs : product.rhs);
  return (call.preActivation ? 3 : 2) * bytesOf(product.result);
}

} // namespace allot::cuda
