#include "ir/plan/Views.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Primitives.h"
#include "runtime/cpu/Windows.h"

namespace allot::cpu {
namespace {

using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Tensor = Primitives::Tensor;

int64_t groupCountOf(const plan::Convolution &call) {
  return call.input.extents[1].value() / call.filter.extents[1].value();
}

/// oneDNN gives a grouped filter one more axis, in front.
Tensor channelsLast(const plan::View &view, const PrepareContext &context, int64_t groupCount = 1) {
  Dims dims = dimsOf(plan::valuesOf(view.extents)), strides(dims.size(), 1);
  int64_t stride = dims[1];
  for (size_t axis = dims.size() - 1; axis >= 2; --axis)
    strides[axis] = std::exchange(stride, stride * dims[axis]);
  strides[0] = stride;
  if (groupCount > 1) {
    dims[0] /= groupCount;
    strides.insert(strides.begin(), stride * dims[0]);
    dims.insert(dims.begin(), groupCount);
  }
  return {.layout = {dims, dataTypeOf(context.typeOf(view)), strides}, .address = context.addressOf(view)};
}

/// Whether each window is dense, and covers some of the input.
bool isCommon(const plan::Convolution &call) {
  for (size_t axis = 0; axis < call.strides.size(); ++axis)
    if (call.dilations[axis] > 1 ||
        std::max(call.padBegin[axis], call.padEnd[axis]) >= call.filter.extents[axis + 2].value())
      return false;
  return true;
}

/// Activations stay channels-last. The filter, or its gradient, passes through the layout that oneDNN picks,
/// since any other sends it to its reference code.
class LibraryConvolution final : public CpuLaunch {
public:
  LibraryConvolution(const plan::Convolution &call, const PrepareContext &context)
      : team(context.team), kept(context.kept), type(context.typeOf(call.output)),
        input(channelsLast(call.input, context)),
        filter(channelsLast(call.filter, context, groupCountOf(call))),
        output(channelsLast(call.output, context)),
        anyFilter(filter.layout.get_dims(), dataTypeOf(type), dnnl::memory::format_tag::any),
        strides(dimsOf(call.strides)), gaps(dimsOf(call.dilations)), padBegin(dimsOf(call.padBegin)),
        padEnd(dimsOf(call.padEnd)),
        clampedCount(call.epilogue.relu ? plan::elementCount(call.output.extents) : 0) {
    for (int64_t &gap : gaps)
      --gap;
    if (call.direction == plan::Convolution::BackwardData)
      addBackwardData();
    else if (call.direction == plan::Convolution::BackwardFilter)
      addBackwardFilter();
    else if (const std::optional<plan::View> &bias = call.epilogue.bias)
      addForward({.layout = {{call.output.extents[1].value()}, dataTypeOf(type), Dims{1}},
                  .address = context.addressOf(*bias)});
    else
      addForward({});
  }

  Status run(uint8_t *scratch) override {
    ALLOT_CHECK(primitives.run(scratch));
    clampAtZero(team, output.address, clampedCount, type);
    return {};
  }

private:
  static constexpr auto direct = dnnl::algorithm::convolution_direct;

  dnnl::convolution_forward::primitive_desc describeForward(const Layout &bias = {}) const {
    return {primitives.engine(),
            dnnl::prop_kind::forward_training,
            direct,
            input.layout,
            anyFilter,
            bias,
            output.layout,
            strides,
            gaps,
            padBegin,
            padEnd,
            Primitives::attributes()};
  }

  void addForward(const Tensor &bias) {
    auto description = describeForward(bias.layout);
    requireFast(description, type);
    std::vector<Primitives::Argument> arguments = {
        {DNNL_ARG_SRC, input},
        {DNNL_ARG_WEIGHTS, primitives.repack(filter, description.weights_desc(), kept)},
        {DNNL_ARG_DST, output}};
    if (bias.address)
      arguments.emplace_back(DNNL_ARG_BIAS, bias);
    primitives.add(description, arguments);
  }

  void addBackwardData() {
    dnnl::convolution_backward_data::primitive_desc description(
        primitives.engine(), direct, input.layout, anyFilter, output.layout, strides, gaps, padBegin, padEnd,
        describeForward(), Primitives::attributes());
    requireFast(description, type);
    primitives.add(description,
                   {{DNNL_ARG_DIFF_SRC, input},
                    {DNNL_ARG_WEIGHTS, primitives.repack(filter, description.weights_desc(), kept)},
                    {DNNL_ARG_DIFF_DST, output}});
  }

  void addBackwardFilter() {
    dnnl::convolution_backward_weights::primitive_desc description(
        primitives.engine(), direct, input.layout, anyFilter, output.layout, strides, gaps, padBegin, padEnd,
        describeForward(), Primitives::attributes());
    requireFast(description, type);
    Layout layout = description.diff_weights_desc();
    Tensor packed = layout == filter.layout ? filter : primitives.temporary(layout);
    primitives.add(description,
                   {{DNNL_ARG_SRC, input}, {DNNL_ARG_DIFF_WEIGHTS, packed}, {DNNL_ARG_DIFF_DST, output}});
    if (!packed.address)
      primitives.addReorder(packed, filter);
  }

  const Team &team;
  KeptWeights *kept;
  ElementType type;
  Tensor input, filter, output;
  Layout anyFilter;
  /// oneDNN counts a dilation as the gap between taps.
  Dims strides, gaps, padBegin, padEnd;
  int64_t clampedCount;
  Primitives primitives{scratchLayout};
};

/// The output or the input of a pointwise convolution, as its pixels times the filter.
plan::Matmul asMatmul(const plan::Convolution &call) {
  auto asRows = [](const plan::View &view) {
    int64_t channels = view.extents[1].value();
    return plan::View{view.buffer,
                      view.offset,
                      {1, plan::elementCount(view.extents) / channels, channels},
                      {0, channels, 1}};
  };
  plan::View filter = asRows(call.filter);
  if (call.direction == plan::Convolution::BackwardData)
    return {asRows(call.output), filter, asRows(call.input)};
  std::swap(filter.extents[1], filter.extents[2]);
  std::swap(filter.strides[1], filter.strides[2]);
  return {asRows(call.input), filter, asRows(call.output), call.epilogue};
}

} // namespace

std::unique_ptr<CpuLaunch> prepareConvolution(const plan::Convolution &call, const PrepareContext &context) {
  auto byLibrary = [&] { return std::make_unique<LibraryConvolution>(call, context); };
  auto isOnePoint = [](const plan::View &view) {
    return plan::elementCount(llvm::ArrayRef(view.extents).drop_front(2)) == 1;
  };
  constexpr int64_t vectorChannels = 16;
  int64_t filters = call.filter.extents[0].value(), channels = call.filter.extents[1].value();
  bool isDense = groupCountOf(call) == 1, givesFilter = call.direction == plan::Convolution::BackwardFilter;
  // oneDNN 3.13 gets this gradient wrong for a strided 1x1 filter on fewer channels than a vector holds.
  bool givesPointwiseFilter = givesFilter && isOnePoint(call.filter);
  if (context.typeOf(call.output) == ElementType::BF16) {
    // So BF16 is also kept from the other geometries that few programs give it.
    bool isSuspect = (givesPointwiseFilter && channels < vectorChannels) || !isCommon(call);
    return isSuspect ? nullptr : byLibrary();
  }
  for (auto *prepare : {prepareDepthwise, prepareWinograd})
    if (std::unique_ptr<CpuLaunch> launch = prepare(call, context))
      return launch;
  if (isDense && isPointwise(call) && !givesFilter)
    return prepareMatmul(asMatmul(call), context);
  // With fewer filters, moving the windows would cost more than multiplying by them.
  bool repaysWindows = isDense && filters >= vectorChannels;
  if ((givesFilter && repaysWindows) || (givesPointwiseFilter && isDense))
    return prepareFilterGradient(call, context);
  // oneDNN's vectors lie along the input's channels, and its rows along the output's width. Where those are
  // short it runs at a quarter of its speed, but it can give threads less than an image each.
  bool isNarrow = channels < vectorChannels / 2 || isOnePoint(call.output);
  if (call.direction == plan::Convolution::BackwardData && repaysWindows && isNarrow &&
      4 * call.input.extents[0].value() > context.team.size())
    return prepareInputGradient(call, context);
  return byLibrary();
}

} // namespace allot::cpu
