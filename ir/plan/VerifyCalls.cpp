#include "ir/plan/Functions.h"
#include "ir/plan/Printer.h"
#include "ir/plan/VerifierParts.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

namespace allot::plan::verifier {
namespace {

struct NamedView {
  const char *name;
  const View *view;
};
using NamedViews = llvm::SmallVector<NamedView, 4>;

NamedViews viewsOf(const Matmul &call) {
  return {{"lhs", &call.lhs}, {"rhs", &call.rhs}, {"result", &call.result}};
}

NamedViews viewsOf(const Convolution &call) {
  return {{"input", &call.input}, {"filter", &call.filter}, {"output", &call.output}};
}

bool isEmpty(const View &view) { return elementCount(view.extents) == 0; }

llvm::Error checkView(const View &view, size_t rank, ElementType type, const Buffers &buffers) {
  ALLOT_TRY(require(view.extents.size() == rank && view.strides.size() == rank,
                    "has {0} extents and {1} strides, not {2} of each", view.extents.size(),
                    view.strides.size(), rank));
  return buffers.check(view.buffer, type);
}

template <class Work>
llvm::Error checkViews(const Work &call, const View &result, size_t rank, const Buffers &buffers) {
  ALLOT_TRY(within("result", buffers.checkExists(result.buffer)));
  bool isBf16 = buffers.plan.precision == Precision::Bf16 && buffers[result.buffer].type == ElementType::BF16;
  ElementType type = isBf16 ? ElementType::BF16 : ElementType::F32;
  for (auto [name, view] : viewsOf(call)) {
    ALLOT_TRY(within(name, checkView(*view, rank, type, buffers)));
    ALLOT_TRY(require(view == &result || view->buffer != result.buffer, "the {0} shares the result's buffer",
                      name));
  }
  if (const std::optional<View> &bias = call.epilogue.bias) {
    ALLOT_TRY(within("bias", checkView(*bias, bias->extents.size(), type, buffers)));
    ALLOT_TRY(require(bias->buffer != result.buffer, "the bias shares the result's buffer"));
  }
  return llvm::Error::success();
}

llvm::Error checkViewRange(const View &view, const Buffers &buffers, int device) {
  ALLOT_TRY(checkExtents(view.extents));
  if (isEmpty(view))
    return llvm::Error::success();
  __int128_t last = view.offset.value();
  for (auto [extent, stride] : llvm::zip_equal(view.extents, view.strides)) {
    ALLOT_TRY(require(stride.value() >= 0, "has a negative stride"));
    last += __int128_t{stride.value()} * (extent.value() - 1);
  }
  return buffers.checkRange(view.buffer, device, view.offset.value(), last);
}

/// Row-major, but for axis 1 if `channelsLast`.
llvm::Error checkDense(const View &view, bool channelsLast) {
  if (isEmpty(view))
    return llvm::Error::success();
  auto order = llvm::to_vector(llvm::seq(view.extents.size()));
  if (channelsLast)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  int64_t stride = 1;
  for (size_t axis : llvm::reverse(order)) {
    if (view.extents[axis] != 1 && view.strides[axis] != stride)
      return fault("extents " + shapeStr(view.extents) + " with strides " + shapeStr(view.strides) +
                   " are not dense and " + (channelsLast ? "channels-last" : "row-major"));
    stride *= view.extents[axis].value();
  }
  return llvm::Error::success();
}

llvm::Error checkEpilogue(const Epilogue &epilogue, int64_t width, bool sumsNothing, const Buffers &buffers,
                          int device) {
  ALLOT_TRY(
      require(!sumsNothing || (!epilogue.bias && !epilogue.relu), "an empty sum cannot have an epilogue"));
  if (!epilogue.bias)
    return llvm::Error::success();
  ALLOT_TRY(within("bias", checkViewRange(*epilogue.bias, buffers, device)));
  ALLOT_TRY(within("bias", checkDense(*epilogue.bias, /*channelsLast=*/false)));
  int64_t count = elementCount(epilogue.bias->extents);
  return require(count == width, "the bias has {0} elements, not {1}", count, width);
}

NamedViews extrasOf(const Matmul &call) {
  NamedViews extras;
  for (auto [name, view] : {std::pair("pre-activation", &call.preActivation),
                            {"sums of the lhs", &call.lhsSums},
                            {"sums of the rhs", &call.rhsSums}})
    if (*view)
      extras.push_back({name, &**view});
  return extras;
}

llvm::Error checkExtras(const Matmul &call, const Buffers &buffers) {
  ALLOT_TRY(checkEnum(call.gelu, Matmul::Gradient + 1, "GELU"));
  NamedViews extras = extrasOf(call);
  if (call.gelu == Matmul::None && extras.empty())
    return llvm::Error::success();
  bool fits = call.gelu == Matmul::None
                  ? !call.preActivation && extras.size() == 1
                  : !call.lhsSums && !call.rhsSums && (call.preActivation || call.gelu == Matmul::Apply);
  ALLOT_TRY(require(fits && !call.epilogue.relu && (!call.epilogue.bias || call.gelu == Matmul::Apply),
                    "its epilogues do not go together"));
  ALLOT_TRY(
      require(buffers[call.result.buffer].type == ElementType::BF16, "only a bf16 product has GELU or sums"));
  for (auto [name, view] : extras) {
    ALLOT_TRY(within(name, checkView(*view, call.preActivation ? 3 : 1, ElementType::BF16, buffers)));
    bool isWritten = call.gelu != Matmul::Gradient;
    bool isOperand = view->buffer == call.lhs.buffer || view->buffer == call.rhs.buffer ||
                     (call.epilogue.bias && view->buffer == call.epilogue.bias->buffer);
    ALLOT_TRY(require(view->buffer != call.result.buffer && !(isWritten && isOperand),
                      "{0}: another tensor shares the buffer", name));
  }
  return llvm::Error::success();
}

llvm::Error checkExtraRanges(const Matmul &call, const Buffers &buffers, int device) {
  const Sizes &result = call.result.extents;
  for (auto [name, view] : extrasOf(call)) {
    ALLOT_TRY(within(name, checkViewRange(*view, buffers, device)));
    ALLOT_TRY(within(name, checkDense(*view, /*channelsLast=*/false)));
    bool fits = call.preActivation ? view->extents == result
                                   : result[0] == 1 && view->extents == Sizes{result[call.lhsSums ? 1 : 2]} &&
                                         isEmpty(*view) == isEmpty(call.result);
    ALLOT_TRY(require(fits, "{0}: extents {1} do not suit the result", name, shapeStr(view->extents)));
  }
  return llvm::Error::success();
}

llvm::Error checkGeometry(const Convolution &call) {
  auto input = valuesOf(call.input.extents), filter = valuesOf(call.filter.extents),
       output = valuesOf(call.output.extents);
  bool fits = input[0] == output[0] && filter[0] == output[1];
  if (input[1] > 0 && filter[0] > 0)
    fits = fits && filter[1] > 0 && input[1] % filter[1] == 0 && filter[0] % (input[1] / filter[1]) == 0;
  for (size_t axis = 0; axis < call.strides.size(); ++axis) {
    __int128_t room = __int128_t{input[axis + 2]} + call.padBegin[axis] + call.padEnd[axis] - 1 -
                      __int128_t{call.dilations[axis]} * (filter[axis + 2] - 1);
    fits = fits && room >= 0 && output[axis + 2] == room / call.strides[axis] + 1;
  }
  if (fits)
    return llvm::Error::success();
  return fault("input " + shapeStr(call.input.extents) + " and filter " + shapeStr(call.filter.extents) +
               " do not give output " + shapeStr(call.output.extents));
}

} // namespace

llvm::Error checkStructure(const Matmul &call, const Buffers &buffers) {
  ALLOT_TRY(checkViews(call, call.result, 3, buffers));
  return checkExtras(call, buffers);
}

llvm::Error checkStructure(const Convolution &call, const Buffers &buffers) {
  ALLOT_TRY(checkEnum(call.direction, Convolution::BackwardFilter + 1, "direction"));
  size_t rank = call.strides.size();
  ALLOT_TRY(require(rank >= 1 && rank <= 3, "has {0} spatial dimensions, not 1 to 3", rank));
  auto holds = [&](llvm::ArrayRef<int64_t> values, int64_t least) {
    return values.size() == rank &&
           llvm::all_of(values, [&](int64_t value) { return value >= least && value <= INT32_MAX; });
  };
  ALLOT_TRY(require(holds(call.strides, 1) && holds(call.dilations, 1) && holds(call.padBegin, 0) &&
                        holds(call.padEnd, 0),
                    "a stride, dilation or padding is missing or out of range"));
  ALLOT_TRY(require(call.direction == Convolution::Forward || (!call.epilogue.bias && !call.epilogue.relu),
                    "only a forward convolution has an epilogue"));
  return checkViews(call, call.result(), rank + 2, buffers);
}

llvm::Error checkStructure(const Call &call, const Buffers &buffers) {
  ALLOT_TRY(require(findFunction(call.function) != nullptr, "there is no function '{0}'", call.function));
  auto views = llvm::concat<const View>(call.operands, call.results);
  for (const View &view : views) {
    ALLOT_TRY(buffers.checkExists(view.buffer));
    ALLOT_TRY(checkView(view, view.extents.size(), buffers[view.buffer].type, buffers));
  }
  for (const View &result : call.results) {
    auto sharesBuffer = [&](const View &view) { return view.buffer == result.buffer; };
    bool isApart = findFunction(call.function)->isLibraryCall
                       ? llvm::none_of(call.operands, sharesBuffer)
                       : result.offset == 0 && llvm::count_if(views, sharesBuffer) == 1;
    ALLOT_TRY(require(isApart, "a result does not have a buffer to itself"));
  }
  return llvm::Error::success();
}

llvm::Error checkRanges(const Call &call, const Buffers &buffers, int device) {
  for (const View &view : llvm::concat<const View>(call.operands, call.results)) {
    ALLOT_TRY(checkViewRange(view, buffers, device));
    if (!findFunction(call.function)->isLibraryCall)
      ALLOT_TRY(checkDense(view, /*channelsLast=*/false));
  }
  auto types = typesOf(call, [&](BufferId id) -> const Buffer & { return buffers[id]; });
  return require(findFunction(call.function)->accepts(call, types),
                 "its tensors or settings are not those that {0} takes", call.function);
}

llvm::Error checkRanges(const Matmul &call, const Buffers &buffers, int device) {
  for (auto [name, view] : viewsOf(call)) {
    ALLOT_TRY(within(name, checkViewRange(*view, buffers, device)));
    if (view != &call.result && !isEmpty(*view) && !matrixLayoutOf(*view))
      return fault(llvm::Twine(name) + ": extents " + shapeStr(view->extents) + " with strides " +
                   shapeStr(view->strides) + " are neither row-major nor column-major");
  }
  const Sizes &lhs = call.lhs.extents, &rhs = call.rhs.extents, &result = call.result.extents;
  if (lhs[0] != rhs[0] || lhs[2] != rhs[1] || result != Sizes{lhs[0], lhs[1], rhs[2]})
    return fault(shapeStr(lhs) + " times " + shapeStr(rhs) + " does not give " + shapeStr(result));
  ALLOT_TRY(within("result", checkDense(call.result, /*channelsLast=*/false)));
  ALLOT_TRY(checkExtraRanges(call, buffers, device));
  if (isEmpty(call.result))
    return llvm::Error::success();
  ALLOT_TRY(require(lhs[2] != 0 || call.gelu == Matmul::None, "an empty sum cannot have an epilogue"));
  return checkEpilogue(call.epilogue, result[2].value(), lhs[2] == 0, buffers, device);
}

llvm::Error checkRanges(const Convolution &call, const Buffers &buffers, int device) {
  for (auto [name, view] : viewsOf(call)) {
    ALLOT_TRY(within(name, checkViewRange(*view, buffers, device)));
    ALLOT_TRY(within(name, checkDense(*view, /*channelsLast=*/true)));
  }
  ALLOT_TRY(checkGeometry(call));
  if (isEmpty(call.result()))
    return llvm::Error::success();
  return checkEpilogue(call.epilogue, call.output.extents[1].value(),
                       isEmpty(call.input) || isEmpty(call.filter), buffers, device);
}

} // namespace allot::plan::verifier
