#include "frontend/lower/Functions.h"

#include "frontend/lower/Activations.h"
#include "frontend/lower/Reductions.h"
#include "frontend/lower/Resampling.h"
#include "frontend/lower/Tensors.h"
#include "frontend/lower/Trigonometry.h"
#include "frontend/lower/Windows.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Vjp.h"

namespace allot::frontend {
namespace {

using Call = TextFunction::Call;
using Specs = std::vector<AttributeSpec>;

TextFunction unaryFunction(llvm::StringRef name, Value (*lower)(Builder &, Value)) {
  return {name, 1, {}, [lower](const Call &call) { return lower(call.b, call.inputs[0]); }};
}

/// Fails the builder unless `axes` ascend, and `x` has them.
bool requireAxes(Builder &b, Value x, llvm::ArrayRef<int64_t> axes) {
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end() ||
      llvm::any_of(axes, [&](int64_t axis) { return axis < 0 || axis >= x->type.rank(); }))
    b.fail("these are not axes of " + x->type.str(), "count them from 0, in ascending order");
  return !b.failed();
}

/// For a function of a tensor and one of its axes.
TextFunction axisFunction(llvm::StringRef name, Value (*lower)(Builder &, Value, int64_t)) {
  return {name, 1, {{"axis", AttributeKind::Integer}}, [lower](const Call &call) {
            auto [b, inputs, given] = call;
            int64_t axis = given.integer("axis");
            return requireAxes(b, inputs[0], axis) ? lower(b, inputs[0], axis) : inputs[0];
          }};
}

Specs withWindow(Specs specs) {
  for (llvm::StringLiteral name :
       std::initializer_list<llvm::StringLiteral>{"strides", "dilations", "pad_begin", "pad_end"})
    specs.push_back({name, AttributeKind::Ints});
  return specs;
}

SlidingWindow slidingWindowOf(const Attributes &given, Ints size) {
  return {std::move(size),
          {Ints(given.ints("strides")), Ints(given.ints("dilations")), Ints(given.ints("pad_begin")),
           Ints(given.ints("pad_end"))}};
}

SlidingWindow poolWindowOf(const Call &call) {
  return slidingWindowOf(call.given, Ints(call.given.ints("size")));
}

/// Its size is the filter's.
SlidingWindow filterWindowOf(const Call &call) {
  if (call.given.integer("groups") < 1)
    call.b.fail("there are no groups", "give 1 or more");
  return slidingWindowOf(call.given, fixedSpatialSizes(call.b, call.inputs[1]));
}

Value padLastAxes(const Call &call) {
  constexpr std::array modes{"reflect", "edge", "wrap"};
  auto [b, inputs, given] = call;
  llvm::ArrayRef<int64_t> before = given.ints("pad_begin"), after = given.ints("pad_end");
  const auto *mode = llvm::find(modes, given.text("mode"));
  int64_t rank = inputs[0]->type.rank();
  auto isTooLong = [](int64_t count) { return count < -maxElementScale || count > maxElementScale; };
  if (mode == modes.end() || before.size() != after.size() || std::ssize(before) > rank ||
      llvm::any_of(llvm::concat<const int64_t>(before, after), isTooLong))
    return b.fail("cannot pad " + inputs[0]->type.str() + " so",
                  "give the mode reflect, edge or wrap, and two counts for each of its last axes");
  std::vector<AxisPadding> axes;
  for (auto [axis, begin, end] : llvm::zip(axisRange(rank - std::ssize(before), rank), before, after))
    axes.push_back({axis, begin, end});
  return padFromItself(b, inputs[0], axes, static_cast<PadMode>(mode - modes.begin()));
}

std::vector<TextFunction> elementwiseFunctions() {
  constexpr AttributeKind real = AttributeKind::Real;
  return {
      unaryFunction("tan", tangent),
      unaryFunction("sinh", hyperbolicSine),
      unaryFunction("cosh", hyperbolicCosine),
      unaryFunction("atan", arcTangent),
      unaryFunction("asin", arcSine),
      unaryFunction("acos", arcCosine),
      unaryFunction("asinh", inverseSinh),
      unaryFunction("acosh", inverseCosh),
      unaryFunction("atanh", inverseTanh),
      unaryFunction("expm1", expMinusOne),
      unaryFunction("mish", mish),
      unaryFunction("hard_swish", hardSwish),
      unaryFunction("root_of_sum", rootOfSum),
      {"leaky_relu",
       2,
       {},
       [](const Call &call) { return leakyRelu(call.b, call.inputs[0], call.inputs[1]); }},
      {"elu",
       1,
       {{"alpha", real}},
       [](const Call &call) { return elu(call.b, call.inputs[0], call.given.real("alpha")); }},
      {"gelu",
       1,
       {{"tanh", AttributeKind::Integer}},
       [](const Call &call) { return gelu(call.b, call.inputs[0], call.given.integer("tanh")); }},
      {"softplus",
       1,
       {{"threshold", real}},
       [](const Call &call) { return softplus(call.b, call.inputs[0], call.given.real("threshold")); }},
      {"hard_tanh",
       1,
       {{"low", real}, {"high", real}},
       [](const Call &call) {
         return hardTanh(call.b, call.inputs[0], call.given.real("low"), call.given.real("high"));
       }},
  };
}

std::vector<TextFunction> functionsAlongAxes() {
  return {
      axisFunction("masked_softmax", maskedSoftmax),
      axisFunction("cumsum",
                   [](Builder &b, Value x, int64_t axis) { return cumulative(b, ReduceKind::Sum, x, axis); }),
      axisFunction("cumprod", [](Builder &b, Value x,
                                 int64_t axis) { return cumulative(b, ReduceKind::Product, x, axis); }),
      {"log_sum_exp",
       1,
       {{"axes", AttributeKind::Ints}},
       [](const Call &call) {
         auto [b, inputs, given] = call;
         return requireAxes(b, inputs[0], given.ints("axes")) ? logSumExp(b, inputs[0], given.ints("axes"))
                                                              : inputs[0];
       }},
      {"pad_from_itself",
       1,
       {{"mode", AttributeKind::Text}, {"pad_begin", AttributeKind::Ints}, {"pad_end", AttributeKind::Ints}},
       padLastAxes},
  };
}

std::vector<TextFunction> windowFunctions() {
  constexpr AttributeSpec size{"size", AttributeKind::Ints}, groups{"groups", AttributeKind::Integer},
      ceilMode{"ceil_mode", AttributeKind::Integer};
  return {
      {"convolution", 2, withWindow({groups}),
       [](const Call &call) {
         return convolution(call.b, call.inputs[0], call.inputs[1], nullptr, filterWindowOf(call),
                            call.given.integer("groups"));
       }},
      {"transposed_convolution", 2, withWindow({groups, {"output_padding", AttributeKind::Ints}}),
       [](const Call &call) {
         return transposedConvolution(call.b, call.inputs[0], call.inputs[1], nullptr, filterWindowOf(call),
                                      call.given.ints("output_padding"), call.given.integer("groups"));
       }},
      {"max_pool", 1, withWindow({size, ceilMode}),
       [](const Call &call) {
         return maxPool(call.b, call.inputs[0], poolWindowOf(call), call.given.integer("ceil_mode"));
       }},
      {"max_pool_indices", 1, withWindow({size, ceilMode}),
       [](const Call &call) {
         Value pooled = maxPool(call.b, call.inputs[0], poolWindowOf(call), call.given.integer("ceil_mode"));
         return maxPoolIndices(call.b, pooled, axisRange(2, call.inputs[0]->type.rank()));
       }},
      {"average_pool", 1, withWindow({size, ceilMode, {"count_padding", AttributeKind::Integer}}),
       [](const Call &call) {
         return averagePool(call.b, call.inputs[0], poolWindowOf(call), call.given.integer("ceil_mode"),
                            call.given.integer("count_padding"));
       }},
      {"adaptive_average_pool",
       1,
       {size},
       [](const Call &call) { return adaptiveAveragePool(call.b, call.inputs[0], call.given.ints("size")); }},
  };
}

} // namespace

llvm::ArrayRef<TextFunction> textFunctions() {
  static const std::vector<TextFunction> all = [] {
    std::vector<TextFunction> functions = elementwiseFunctions();
    llvm::append_range(functions, functionsAlongAxes());
    llvm::append_range(functions, windowFunctions());
    llvm::append_range(functions, layerFunctions());
    functions.push_back({"transposed", 3, {}, [](const Call &call) {
                           return applyTranspose(call.b, call.inputs[0], call.inputs[1], call.inputs[2]);
                         }});
    return functions;
  }();
  return all;
}

} // namespace allot::frontend
