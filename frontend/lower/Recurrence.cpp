#include "frontend/lower/Recurrence.h"

#include "frontend/Limits.h"
#include "frontend/lower/Activations.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Tensors.h"

namespace allot::frontend {
namespace {

/// Each step takes the projected input of its time, with the bias.
class Cell {
public:
  Cell(Builder &b, const RecurrentLayer &layer)
      : b(b), layer(layer), width(layer.stateWeights->type.dim(0).size.scale / layer.gateCount()),
        recurrence(b.swapLastTwo(layer.stateWeights)) {}

  RecurrentState step(Value input, RecurrentState state) const {
    if (layer.kind == RecurrentLayer::Rnn)
      return {activate(0, b.add(input, recurrentTerm(state.hidden, 0, 1)))};
    return layer.kind == RecurrentLayer::Gru ? stepGru(input, state) : stepLstm(input, state);
  }

private:
  /// `count` gates of the last axis, from gate `first`.
  Value gates(Value x, int64_t first, int64_t count = 1) const {
    return b.slice(x, x->type.rank() - 1, first * width, count * width);
  }
  /// What `hidden` adds to those gates.
  Value recurrentTerm(Value hidden, int64_t first, int64_t count) const {
    Value product = b.matmul(hidden, gates(recurrence, first, count));
    return layer.stateBias ? b.add(product, gates(layer.stateBias, first, count)) : product;
  }
  Value activate(size_t which, Value x) const {
    if (layer.clip)
      x = clamp(b, x, b.splatLike(x, -*layer.clip), b.splatLike(x, *layer.clip));
    return layer.activations[which](x);
  }
  int64_t position(int64_t inOnnx, int64_t inPytorch) const {
    return layer.gateOrder == RecurrentLayer::Onnx ? inOnnx : inPytorch;
  }

  RecurrentState stepGru(Value input, RecurrentState state) const {
    Value fed = recurrentTerm(state.hidden, 0, layer.resetsLast ? 3 : 2);
    auto gate = [&](int64_t number) {
      Value own = gates(input, number);
      return activate(0, b.add(own, gates(fed, number)));
    };
    Value update = gate(position(0, 1)), reset = gate(position(1, 0));
    Value recurrent =
        layer.resetsLast ? b.mul(reset, gates(fed, 2)) : recurrentTerm(b.mul(reset, state.hidden), 2, 1);
    Value candidate = activate(1, b.add(gates(input, 2), recurrent));
    return {b.add(candidate, b.mul(update, b.sub(state.hidden, candidate)))};
  }

  RecurrentState stepLstm(Value input, RecurrentState state) const {
    Value sums = b.add(input, recurrentTerm(state.hidden, 0, 4));
    auto gate = [&](int64_t number, Value cell) {
      Value sum = gates(sums, number);
      return activate(0, layer.peepholes ? b.add(sum, b.mul(cell, gates(layer.peepholes, number))) : sum);
    };
    Value inputGate = gate(0, state.cell);
    Value forgetGate =
        layer.couplesGates ? b.sub(b.splatLike(inputGate, 1), inputGate) : gate(position(2, 1), state.cell);
    Value kept = b.mul(forgetGate, state.cell);
    Value cell = b.add(kept, b.mul(inputGate, activate(1, gates(sums, position(3, 2)))));
    Value outputGate = gate(position(1, 3), cell);
    Value hidden = b.mul(outputGate, layer.activations[2](cell));
    return {layer.projection ? b.matmul(hidden, b.swapLastTwo(layer.projection)) : hidden, cell};
  }

  Builder &b;
  const RecurrentLayer &layer;
  int64_t width;
  Value recurrence;
};

/// Appends each position along `axis`, by way of ever shorter slices. The gradient of a slice is as long as
/// what it was cut from, so cutting each step from the whole would take quadratic time.
void unstack(Builder &b, Value x, int64_t axis, std::vector<Value> &steps) {
  constexpr int64_t fanOut = 4;
  if (b.failed())
    return;
  int64_t length = x->type.dim(axis).size.scale, part = llvm::divideCeilSigned(length, fanOut);
  if (length == 1)
    return steps.push_back(selectIndex(b, x, axis, 0));
  for (int64_t start = 0; start < length; start += part)
    unstack(b, b.slice(x, axis, start, std::min(part, length - start)), axis, steps);
}

} // namespace

std::vector<Value> unroll(Builder &b, const RecurrentLayer &layer, Value x, int64_t timeAxis,
                          RecurrentState &state, Value lengths) {
  if (b.failed())
    return {x};
  Extent length = x->type.rank() == 3 ? x->type.dim(timeAxis).size : 0;
  if (!length.isStatic() || length.scale < 1 || length.scale > maxRecurrentSteps)
    return {
        b.fail("cannot unroll over " + x->type.str(),
               "give it three dimensions, with a fixed length from 1 to " + llvm::Twine(maxRecurrentSteps))};
  if (layer.stateWeights->type.rank() != 2)
    return {b.fail("the state's weights are " + layer.stateWeights->type.str(), "give a matrix")};

  Cell cell(b, layer);
  Value projected = matmul(b, x, b.swapLastTwo(layer.inputWeights));
  std::vector<Value> steps;
  unstack(b, layer.inputBias ? addBias(b, projected, layer.inputBias) : projected, timeAxis, steps);
  for (size_t count = 0; count < steps.size() && !b.failed(); ++count) {
    size_t time = layer.runsBackwards ? steps.size() - 1 - count : count;
    RecurrentState next = cell.step(steps[time], state);
    steps[time] = next.hidden;
    if (lengths) {
      Value isLive = b.broadcast(b.less(b.splatLike(lengths, static_cast<double>(time)), lengths),
                                 next.hidden->type.shape, {0});
      steps[time] = b.mask(isLive, next.hidden);
      next = {b.select(isLive, next.hidden, state.hidden),
              next.cell ? b.select(isLive, next.cell, state.cell) : nullptr};
    }
    state = next;
  }
  return b.failed() ? std::vector{x} : steps;
}

} // namespace allot::frontend
