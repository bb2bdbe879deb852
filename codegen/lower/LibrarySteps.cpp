#include "codegen/lower/LibrarySteps.h"

#include "ir/graph/ops/Convolution.h"

#include <array>

namespace allot {

/// With its leading axes taken as one.
static plan::View matrixViewOf(Value value, ValueBuffers &buffers) {
  plan::View view = buffers.viewOf(value);
  plan::Size count = 1;
  for (const plan::Size &extent : llvm::drop_end(view.extents, 2))
    count *= extent;
  plan::Size stride = batchStrideOf(value, buffers.strides[value], buffers.store.sizes).value_or(0);
  return {view.buffer,
          view.offset,
          {count, view.extents.end()[-2], view.extents.back()},
          {stride, view.strides.end()[-2], view.strides.back()}};
}

LibraryStep lowerLibraryCall(const Node &last, const LibraryCall &library, ValueBuffers &buffers) {
  const Node &call = *library.call;
  plan::Epilogue epilogue{library.bias ? std::optional(buffers.viewOf(library.bias)) : std::nullopt,
                          library.relu};
  llvm::SmallVector<Value, 3> read = library.operands();
  std::optional<ops::ConvRole> result = ops::convResult(call);
  if (!result) {
    plan::Matmul matmul{matrixViewOf(call.inputs[0], buffers), matrixViewOf(call.inputs[1], buffers),
                        matrixViewOf(&last, buffers), epilogue, library.gelu};
    if (library.preActivation)
      matmul.preActivation = matrixViewOf(library.preActivation, buffers);
    if (library.lhsSums)
      matmul.lhsSums = buffers.viewOf(library.lhsSums);
    if (library.rhsSums)
      matmul.rhsSums = buffers.viewOf(library.rhsSums);
    return {std::move(matmul), read};
  }
  auto tensor = [&](ops::ConvRole role) {
    return buffers.viewOf(role == *result ? &last : ops::convTensor(call, role));
  };
  auto setting = [&](llvm::StringRef name) {
    return llvm::SmallVector<int64_t, 3>(call.attributes.ints(name));
  };
  using enum plan::Convolution::Direction;
  constexpr std::array directionByRole{BackwardData, BackwardFilter, Forward};
  return {plan::Convolution{directionByRole[static_cast<size_t>(*result)], tensor(ops::ConvRole::Input),
                            tensor(ops::ConvRole::Filter), tensor(ops::ConvRole::Output), setting("strides"),
                            setting("dilations"), setting("pad_begin"), setting("pad_end"), epilogue},
          read};
}

} // namespace allot
