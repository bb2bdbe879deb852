#include "ir/plan/Views.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/Primitives.h"

namespace allot::cpu {
namespace {

using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Tensor = Primitives::Tensor;
constexpr auto f32 = dnnl::memory::data_type::f32;

Dims dimsOf(llvm::ArrayRef<int64_t> values) { return values.vec(); }
int64_t groupCountOf(const plan::Convolution &call) {
  return call.input.extents[1].value() / call.filter.extents[1].value();
}

/// oneDNN gives a grouped filter one more axis, in front.
Tensor channelsLast(const plan::View &view, const Site &site, int64_t groupCount = 1) {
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
  return {.layout = {dims, f32, strides}, .address = site.floatsOf(view)};
}

/// Activations stay channels-last. The filter, or its gradient, passes through the layout that oneDNN picks,
/// since any other sends it to its reference code.
class LibraryConvolution final : public CpuLaunch {
public:
  LibraryConvolution(const plan::Convolution &call, const Site &site)
      : team(site.team), input(channelsLast(call.input, site)),
        filter(channelsLast(call.filter, site, groupCountOf(call))), output(channelsLast(call.output, site)),
        anyFilter(filter.layout.get_dims(), f32, dnnl::memory::format_tag::any),
        strides(dimsOf(call.strides)), gaps(dimsOf(call.dilations)), padBegin(dimsOf(call.padBegin)),
        padEnd(dimsOf(call.padEnd)), outputCount(plan::elementCount(call.output.extents)),
        epilogue{.relu = call.epilogue.relu} {
    for (int64_t &gap : gaps)
      --gap;
    if (call.direction == plan::Convolution::BackwardData)
      addBackwardData();
    else if (call.direction == plan::Convolution::BackwardFilter)
      addBackwardFilter();
    else if (const std::optional<plan::View> &bias = call.epilogue.bias)
      addForward(
          {.layout = {{call.output.extents[1].value()}, f32, Dims{1}}, .address = site.floatsOf(*bias)});
    else
      addForward({});
  }

  Status run(uint8_t *scratch) override {
    ALLOT_CHECK(primitives.run(scratch));
    // oneDNN's own ReLU turns NaN into 0, which would hide a run that has diverged.
    epilogue.apply(team, static_cast<float *>(output.address), outputCount, 1);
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

  Tensor repackFilter(const Layout &layout) {
    if (layout == filter.layout)
      return filter;
    Tensor packed = primitives.temporary(layout);
    primitives.addReorder(filter, packed);
    return packed;
  }

  void addForward(const Tensor &bias) {
    auto description = describeForward(bias.layout);
    std::vector<Primitives::Argument> arguments = {
        {DNNL_ARG_SRC, input},
        {DNNL_ARG_WEIGHTS, repackFilter(description.weights_desc())},
        {DNNL_ARG_DST, output}};
    if (bias.address)
      arguments.emplace_back(DNNL_ARG_BIAS, bias);
    primitives.add(description, arguments);
  }

  void addBackwardData() {
    dnnl::convolution_backward_data::primitive_desc description(
        primitives.engine(), direct, input.layout, anyFilter, output.layout, strides, gaps, padBegin, padEnd,
        describeForward(), Primitives::attributes());
    primitives.add(description, {{DNNL_ARG_DIFF_SRC, input},
                                 {DNNL_ARG_WEIGHTS, repackFilter(description.weights_desc())},
                                 {DNNL_ARG_DIFF_DST, output}});
  }

  void addBackwardFilter() {
    dnnl::convolution_backward_weights::primitive_desc description(
        primitives.engine(), direct, input.layout, anyFilter, output.layout, strides, gaps, padBegin, padEnd,
        describeForward(), Primitives::attributes());
    Layout layout = description.diff_weights_desc();
    Tensor packed = layout == filter.layout ? filter : primitives.temporary(layout);
    primitives.add(description,
                   {{DNNL_ARG_SRC, input}, {DNNL_ARG_DIFF_WEIGHTS, packed}, {DNNL_ARG_DIFF_DST, output}});
    if (!packed.address)
      primitives.addReorder(packed, filter);
  }

  const Team &team;
  Tensor input, filter, output;
  Layout anyFilter;
  /// oneDNN counts a dilation as the gap between taps.
  Dims strides, gaps, padBegin, padEnd;
  int64_t outputCount;
  Epilogue epilogue;
  Primitives primitives{scratchLayout};
};

} // namespace

std::unique_ptr<CpuLaunch> prepareConvolution(const plan::Convolution &call, const Site &site) {
  if (std::unique_ptr<CpuLaunch> launch = prepareWinograd(call, site))
    return launch;
  // With fewer filters, gathering the windows would cost more than multiplying by them.
  constexpr int64_t fewestFilters = 16;
  // oneDNN 3.13 gets this gradient wrong for a strided 1x1 filter on fewer channels than a vector holds.
  bool isPointwise = plan::elementCount(llvm::ArrayRef(call.filter.extents).drop_front(2)) == 1;
  if (call.direction == plan::Convolution::BackwardFilter && groupCountOf(call) == 1 &&
      (isPointwise || call.filter.extents[0].value() >= fewestFilters))
    return prepareFilterGradient(call, site);
  return std::make_unique<LibraryConvolution>(call, site);
}

} // namespace allot::cpu
