// RNN, GRU and LSTM, unrolled over a fixed number of steps.
#include "frontend/lower/Activations.h"
#include "frontend/lower/Recurrence.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

namespace allot::frontend {
namespace {

struct CellKind {
  RecurrentLayer::Kind kind = RecurrentLayer::Rnn;
  /// Unless the node names its own.
  std::vector<std::string> activations;
};

/// For each direction in turn. Those that have an alpha or a beta take the next of the node's.
llvm::Expected<std::vector<Activation>> activationsOf(OnnxNode &node, Builder &b, const CellKind &kind,
                                                      int64_t directions) {
  std::vector<std::string> names = node.texts("activations");
  for (int64_t direction = 0; !node.has("activations") && direction < directions; ++direction)
    llvm::append_range(names, kind.activations);
  if (names.size() < kind.activations.size() * directions)
    return node.fail("has " + llvm::Twine(names.size()) + " activations",
                     "give " + llvm::Twine(kind.activations.size()) + " for each direction");
  std::vector<float> alphas = node.reals("activation_alpha"), betas = node.reals("activation_beta");
  auto next = [](std::vector<float> &values, double otherwise) {
    double value = values.empty() ? otherwise : values.front();
    if (!values.empty())
      values.erase(values.begin());
    return value;
  };
  std::vector<Activation> activations;
  for (llvm::StringRef name : names) {
    if (name.equals_insensitive("Sigmoid") || name.equals_insensitive("Tanh"))
      activations.emplace_back([&b, op = name.equals_insensitive("Tanh")
                                             ? ScalarOp::Tanh
                                             : ScalarOp::Sigmoid](Value x) { return b.apply(op, {x}); });
    else if (name.equals_insensitive("Relu"))
      activations.emplace_back([&b](Value x) { return b.relu(x); });
    else if (name.equals_insensitive("LeakyRelu"))
      activations.emplace_back(
          [&b, slope = next(alphas, 0.01)](Value x) { return leakyRelu(b, x, b.splatLike(x, slope)); });
    else if (name.equals_insensitive("HardSigmoid"))
      activations.emplace_back([&b, slope = next(alphas, 0.2), offset = next(betas, 0.5)](Value x) {
        return hardSigmoid(b, x, slope, offset);
      });
    else
      return node.fail("the activation '" + name + "' is not supported",
                       "use Sigmoid, Tanh, Relu, LeakyRelu or HardSigmoid");
  }
  return activations;
}

/// The operands of a node, with time first and the directions before the batch.
class Recurrence {
public:
  Recurrence(OnnxNode &node, Builder &b, RecurrentLayer::Kind kind, int64_t directions)
      : node(node), b(b), directions(directions), x(timeFirst(node.input(0))),
        initial{timeFirst(node.input(5)), timeFirst(node.input(6))},
        layer{.kind = kind,
              .clip = node.has("clip") ? std::optional(node.real("clip")) : std::nullopt,
              .resetsLast = node.flag("linear_before_reset"),
              .couplesGates = node.flag("input_forget")} {}

  llvm::Error check() {
    ALLOT_TRY(b.takeError());
    if (x->type.rank() != 3 || node.input(2)->type.rank() != 3)
      return node.fail("cannot unroll over " + node.input(0)->type.str(),
                       "give the input and the weights three dimensions");
    width = node.input(2)->type.dim(2).size.scale;
    Dim rows = x->type.dim(1), all = layer.gateCount() * width;
    std::pair<Value, Shape> expected[] = {
        {node.input(1), {directions, all, x->type.dim(2)}},
        {node.input(2), {directions, all, node.integer("hidden_size", width)}},
        {node.input(3), {directions, all.size * 2}},
        {node.input(4), {rows}},
        {initial.hidden, {directions, rows, width}},
        {initial.cell, {directions, rows, width}},
        {node.input(7), {directions, 3 * width}}};
    for (const auto &[value, shape] : expected)
      if (value && value->type.shape != shape)
        return node.fail("takes " + shapeText(shape) + " where it has " + value->type.str(),
                         "make its weights, lengths and initial states fit the input and hidden_size");
    return llvm::Error::success();
  }

  /// Gives every step's result as [steps, 1, batch, hidden], and leaves the last state in `state`.
  Value run(int64_t direction, bool backwards, llvm::ArrayRef<Activation> activations,
            RecurrentState &state) {
    auto own = [&](Value all) { return all ? selectIndex(b, all, 0, direction) : nullptr; };
    layer.stateWeights = own(node.input(2));
    layer.peepholes = own(node.input(7));
    layer.inputWeights = own(node.input(1));
    if (Value biases = own(node.input(3))) {
      int64_t count = layer.gateCount() * width;
      layer.inputBias = b.slice(biases, 0, 0, count);
      layer.stateBias = b.slice(biases, 0, count, count);
    }
    layer.activations = activations;
    layer.runsBackwards = backwards;
    Value zeros = b.splat(Scalar::fromReal(x->type.element, 0), {x->type.dim(1), width});
    state = {initial.hidden ? own(initial.hidden) : zeros, initial.cell ? own(initial.cell) : zeros};

    std::vector<Value> steps = unroll(b, layer, x, /*timeAxis=*/0, state, node.input(4));
    for (Value &step : steps)
      step = node.annotations().unsqueeze(b, step, {0, 1});
    return b.concat(steps, 0);
  }

  /// Its own inverse.
  Value timeFirst(Value value) const {
    return value && node.flag("layout") ? b.transpose(value, {1, 0, 2}) : value;
  }

private:
  OnnxNode &node;
  Builder &b;
  int64_t directions, width = 0;
  Value x;
  RecurrentState initial;
  RecurrentLayer layer;
};

llvm::Expected<Value> lowerRecurrent(OnnxNode &node, Builder &b, const CellKind &kind) {
  ALLOT_ASSIGN(int order, node.choice("direction", {"forward", "reverse", "bidirectional"}));
  int64_t directions = order == 2 ? 2 : 1;
  ALLOT_ASSIGN(std::vector<Activation> activations, activationsOf(node, b, kind, directions));
  Recurrence recurrence(node, b, kind.kind, directions);
  bool hasCell = kind.kind == RecurrentLayer::Lstm;
  ALLOT_TRY(recurrence.check());

  std::vector<Value> results, hidden, cellState;
  for (int64_t direction = 0; direction < directions; ++direction) {
    RecurrentState last;
    results.push_back(
        recurrence.run(direction, order == 1 || direction == 1,
                       llvm::ArrayRef(activations).drop_front(direction * kind.activations.size()), last));
    hidden.push_back(node.annotations().unsqueeze(b, last.hidden, {0}));
    if (hasCell)
      cellState.push_back(node.annotations().unsqueeze(b, last.cell, {0}));
  }
  node.setOutput(1, {recurrence.timeFirst(b.concat(hidden, 0))});
  if (hasCell)
    node.setOutput(2, {recurrence.timeFirst(b.concat(cellState, 0))});
  Value all = b.concat(results, 1);
  return node.flag("layout") ? b.transpose(all, {2, 0, 1, 3}) : all;
}

OnnxOperator recurrent(CellKind kind) {
  return {
      .lower = [kind = std::move(kind)](OnnxNode &node, Builder &b) { return lowerRecurrent(node, b, kind); },
      .limits = "Unrolled, so its length must be fixed. Activations are Sigmoid, Tanh, Relu, LeakyRelu or "
                "HardSigmoid"};
}

} // namespace

void addRecurrentOperators(OperatorTable &table) {
  table["RNN"] = recurrent({RecurrentLayer::Rnn, {"Tanh"}});
  table["GRU"] = recurrent({RecurrentLayer::Gru, {"Sigmoid", "Tanh"}});
  table["LSTM"] = recurrent({RecurrentLayer::Lstm, {"Sigmoid", "Tanh", "Tanh"}});
}

} // namespace allot::frontend
