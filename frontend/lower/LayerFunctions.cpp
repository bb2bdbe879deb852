// The text functions for products, normalisations, losses, recurrent layers and scatters.
#include "frontend/lower/Functions.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Recurrence.h"
#include "frontend/lower/Scatter.h"
#include "frontend/lower/Tensors.h"
#include "ir/graph/Losses.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {
namespace {

using Call = TextFunction::Call;
using Results = TextFunction::Results;

/// A function has no optional operands. A constant that would change nothing stands for one that is absent.
Value unlessAll(double neutral, Value operand) { return isFilledWith(operand, neutral) ? nullptr : operand; }

/// The position of the attribute's text among `names`. Fails the builder if it is none of them.
int choiceOf(const Call &call, llvm::StringRef attribute, llvm::ArrayRef<llvm::StringRef> names) {
  const auto *found = llvm::find(names, call.given.text(attribute));
  if (found != names.end())
    return static_cast<int>(found - names.begin());
  call.b.fail("there is no " + attribute + " '" + call.given.text(attribute) + "'",
              "choose from " + llvm::join(names, ", "));
  return 0;
}

Results resultsOf(const Call &call, const Standardized &standardized) {
  auto [mean, variance] = standardized.statistics;
  return {standardized.value, mean, inverseDeviation(call.b, variance, call.given.real("epsilon")), variance};
}

Results movedStatistics(const Call &call) {
  auto [b, inputs, given] = call;
  Statistics moved =
      moveStatistics(b, {inputs[0], inputs[1]}, {inputs[2], inputs[3]}, inputs[4], given.real("momentum"));
  return {moved.mean, moved.variance};
}

Value classLoss(const Call &call) {
  auto [b, inputs, given] = call;
  return uncheckedNegativeLogLikelihood(
      b, inputs[0], inputs[1],
      {.classWeights = unlessAll(1, inputs[2]),
       .ignoredLabel = given.integer("ignored"),
       .reduction = static_cast<LossReduction>(choiceOf(call, "reduction", {"none", "sum", "mean"})),
       .labelSmoothing = given.real("smoothing"),
       .classAxis = inputs[0]->type.rank() > 1 ? 1 : 0});
}

/// Its operands are x[batch, time, features], both weights, both biases, the state and the projection.
TextFunction recurrentFunction(llvm::StringRef name, RecurrentLayer::Kind kind, size_t inputCount,
                               const std::vector<ScalarOp> &activationOps) {
  auto lower = [=](const Call &call) {
    auto [b, inputs, given] = call;
    std::vector<Activation> activations;
    for (ScalarOp op : activationOps)
      activations.emplace_back(
          [&b, op](Value x) { return op == ScalarOp::Max ? b.relu(x) : b.apply(op, {x}); });
    auto optional = [&](size_t position) { return position < inputCount ? inputs[position] : nullptr; };
    RecurrentState state{inputs[5], optional(6)};
    std::vector<Value> steps = unroll(b,
                                      {.kind = kind,
                                       .gateOrder = RecurrentLayer::Pytorch,
                                       .inputWeights = inputs[1],
                                       .stateWeights = inputs[2],
                                       .inputBias = unlessAll(0, inputs[3]),
                                       .stateBias = unlessAll(0, inputs[4]),
                                       .projection = optional(7),
                                       .activations = activations,
                                       .resetsLast = true,
                                       .runsBackwards = given.integer("backwards") != 0},
                                      inputs[0], /*timeAxis=*/1, state);
    for (Value &step : steps)
      step = unsqueeze(b, step, {1});
    Results results{b.concat(steps, 1), state.hidden};
    if (state.cell)
      results.push_back(state.cell);
    return results;
  };
  return {name, inputCount, {{"backwards", AttributeKind::Integer}}, lower};
}

Value scatterWith(const Call &call) {
  auto [b, inputs, given] = call;
  int reduction = choiceOf(call, "reduction", {"none", "sum", "prod", "amax", "amin", "mean"});
  return scatter(b, inputs[0], inputs[1], inputs[2], given.integer("axis"),
                 static_cast<ScatterReduction>(reduction), given.integer("include_self") != 0);
}

} // namespace

std::vector<TextFunction> layerFunctions() {
  using enum ScalarOp;
  constexpr AttributeKind integer = AttributeKind::Integer, real = AttributeKind::Real;
  constexpr AttributeSpec axes{"axes", AttributeKind::Ints}, epsilon{"epsilon", real},
      reduction{"reduction", AttributeKind::Text};
  return {
      {"matmul", 2, {}, [](const Call &call) { return matmul(call.b, call.inputs[0], call.inputs[1]); }},
      {"add_bias", 2, {}, [](const Call &call) { return addBias(call.b, call.inputs[0], call.inputs[1]); }},
      {"repeat_heads",
       1,
       {{"heads", integer}},
       [](const Call &call) { return repeatHeads(call.b, call.inputs[0], call.given.integer("heads")); }},
      {"standardize",
       1,
       {axes, epsilon},
       [](const Call &call) {
         auto [b, inputs, given] = call;
         return resultsOf(call, standardize(b, inputs[0], given.ints("axes"), given.real("epsilon")));
       }},
      {"group_norm",
       1,
       {{"groups", integer}, epsilon},
       [](const Call &call) {
         auto [b, inputs, given] = call;
         return resultsOf(call, groupNormalize(b, inputs[0], given.integer("groups"), given.real("epsilon")));
       }},
      {"rms_norm",
       1,
       {axes, epsilon},
       [](const Call &call) {
         auto [b, inputs, given] = call;
         return rmsNormalize(b, inputs[0], given.ints("axes"), given.real("epsilon"));
       }},
      {"move_statistics", 5, {{"momentum", real}}, movedStatistics},
      {"negative_log_likelihood", 3, {{"ignored", integer}, reduction, {"smoothing", real}}, classLoss},
      {"binary_cross_entropy",
       2,
       {},
       [](const Call &call) { return uncheckedBinaryCrossEntropy(call.b, call.inputs[0], call.inputs[1]); }},
      {"binary_cross_entropy_with_logits",
       3,
       {},
       [](const Call &call) {
         auto [b, inputs, given] = call;
         return binaryCrossEntropyWithLogits(b, inputs[0], inputs[1], unlessAll(1, inputs[2]));
       }},
      recurrentFunction("rnn_tanh", RecurrentLayer::Rnn, 6, {Tanh}),
      recurrentFunction("rnn_relu", RecurrentLayer::Rnn, 6, {Max}),
      recurrentFunction("gru", RecurrentLayer::Gru, 6, {Sigmoid, Tanh}),
      recurrentFunction("lstm", RecurrentLayer::Lstm, 7, {Sigmoid, Tanh, Tanh}),
      recurrentFunction("projected_lstm", RecurrentLayer::Lstm, 8, {Sigmoid, Tanh, Tanh}),
      {"scatter", 3, {{"axis", integer}, reduction, {"include_self", integer}}, scatterWith},
  };
}

} // namespace allot::frontend
