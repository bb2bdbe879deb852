#pragma once

#include "ir/graph/Builder.h"

namespace allot::frontend {

using Activation = std::function<Value(Value)>;

/// What a cell carries from step to step, each [batch, width]. Only an LSTM has `cell`.
struct RecurrentState {
  Value hidden = nullptr, cell = nullptr;
};

/// One layer in one direction, with the options of ONNX's RNN, GRU and LSTM.
struct RecurrentLayer {
  enum Kind : uint8_t { Rnn, Gru, Lstm };
  /// ONNX lists a GRU's gates as update, reset and candidate, and an LSTM's as input, output, forget and
  /// candidate. PyTorch has reset, update and candidate; and input, forget, candidate and output.
  enum GateOrder : uint8_t { Onnx, Pytorch };

  Kind kind = Rnn;
  GateOrder gateOrder = Onnx;
  /// [gates · width, features] and [gates · width, hidden].
  Value inputWeights = nullptr, stateWeights = nullptr;
  /// Each of these may be null. An LSTM's `projection` is [hidden, width], and makes its hidden state.
  Value inputBias = nullptr, stateBias = nullptr, peepholes = nullptr, projection = nullptr;
  /// For an RNN, its one. Otherwise those of the gates, of the candidate and, for an LSTM, of the cell.
  llvm::ArrayRef<Activation> activations;
  /// Bounds what the gates and the candidate take.
  std::optional<double> clip;
  /// Whether a GRU resets the product of its state, and not the state.
  bool resetsLast = false;
  /// Whether an LSTM forgets just what it does not let in.
  bool couplesGates = false;
  bool runsBackwards = false;

  int64_t gateCount() const { return kind == Lstm ? 4 : kind == Gru ? 3 : 1; }
};

/// Unrolls the layer over `x`, whose first two axes are time and batch, with time at `timeAxis`. Gives each
/// step's hidden state, and leaves the last state in `state`. A row that is past its entry in `lengths`, if
/// there are any, keeps its state and gives zeros.
std::vector<Value> unroll(Builder &b, const RecurrentLayer &layer, Value x, int64_t timeAxis,
                          RecurrentState &state, Value lengths = nullptr);

} // namespace allot::frontend
