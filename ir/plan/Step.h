#pragma once

#include "ir/plan/Kernel.h"

#include <llvm/ADT/STLFunctionalExtras.h>

#include <variant>

namespace allot::plan {

// The tensors of a library call, its bias included, are all F32 or all BF16. Either way it sums in F32.

/// What a library call does to its result before storing it: add the bias, then clamp at 0 (NaN stays NaN).
struct Epilogue {
  /// Dense, with one element for each column or channel of the result.
  std::optional<View> bias;
  bool relu = false;
};

/// result[b,m,n] = Σk lhs[b,m,k] · rhs[b,k,n]. The result is dense and row-major. An operand has stride 1 on
/// one of its last two axes, a stride on the other that is at least the first one's extent, and any batch
/// stride, 0 included. The stride of an axis of extent 1 means nothing. Only a step with k > 0 has an
/// epilogue.
struct Matmul {
  View lhs, rhs, result;
  Epilogue epilogue;

  // Only plans for GPUs use the rest.
  /// GELU in its tanh form. `Apply` follows the bias. `Gradient` multiplies the product by GELU's slope at
  /// `preActivation`, and has no other epilogue.
  enum Gelu : uint8_t { None, Apply, Gradient };
  Gelu gelu = None;
  /// Laid out as the result. `Apply` writes what it took GELU of, if this is given, and `Gradient` reads it.
  std::optional<View> preActivation;
  /// A bias's gradient, written densely for a batch of one: the [m] sums over k of `lhs`, or the [n] of
  /// `rhs`. A step has at most one of them, and then no other epilogue.
  std::optional<View> lhsSums, rhsSums;
};

/// One direction of the cross-correlation of input[N,C,space...] with filter[K,C/groups,window...] into
/// output[N,K,space...], in 1 to 3 spatial dimensions. All three are dense with axis 1 innermost
/// (channels-last). The number of groups follows from the extents. A transposed convolution is
/// `BackwardData`.
struct Convolution {
  /// Which tensor is computed from the other two: the output, the input or the filter.
  enum Direction : uint8_t { Forward, BackwardData, BackwardFilter };

  Direction direction = Forward;
  View input, filter, output;
  /// One for each spatial dimension. A dilation of 1 is dense. Padding is never negative, and
  /// output = (input + padBegin + padEnd - dilation · (window - 1) - 1) / stride + 1, rounded down.
  llvm::SmallVector<int64_t, 3> strides, dilations, padBegin, padEnd;
  /// `Forward` only, and only where the filter has input channels.
  Epilogue epilogue;

  const View &result() const {
    if (direction == Forward)
      return output;
    return direction == BackwardData ? input : filter;
  }
};

/// A function that each backend runs whole. Functions.h lists them, and says what tensors each takes.
struct Call {
  /// The name of the graph's op.
  std::string function;
  std::vector<View> operands, results;
  /// The op's attributes in the order that it declares them, each a number. The op says what stands for one
  /// that is left out.
  std::vector<double> settings;
};

/// The pattern of a conversion, by the name that communication libraries give it.
enum class CollectiveKind : uint8_t {
  /// Nothing leaves its device: each keeps a slice, or pads what it has with zeros.
  Local,
  Broadcast,
  Scatter,
  Gather,
  Reduce,
  AllReduce,
  AllGather,
  ReduceScatter,
  AllToAll,
  /// Any other point-to-point pattern.
  Copy,
};
inline constexpr int collectiveKindCount = 10;
llvm::StringRef nameOf(CollectiveKind kind);

/// Makes `to` hold the tensor that `from` holds. Both have the same `extents` and `order`, and different
/// buffers. Any pair of states and groups is allowed. A `Partial` destination is always a sum, and may divide
/// the tensor into terms in any fixed way. Replicas of a result are equal to the bit.
struct Conversion {
  Distributed from, to;
};

/// Conversions between one pair of groups and states, launched as one. Where the compiler can, it lays the
/// buffers of each side end to end, so that one library call covers them all, padding included.
struct Collective {
  CollectiveKind kind = CollectiveKind::Copy;
  /// Whether it distributes parameters from their home, as opposed to activations or gradients.
  bool movesParameters = false;
  std::vector<Conversion> conversions;
};

/// One launch, by each of `devices`, with the sizes bound for that device.
struct Step {
  /// For people: the module or node that the step comes from.
  std::string label;
  /// Ascending. For a collective, the members of both groups.
  llvm::SmallVector<int, 4> devices;
  std::variant<Kernel, Matmul, Convolution, Collective, Call> work;
  /// What the memory plan allows on each device for workspace and repacking while this step runs.
  int64_t scratchBytes = 0;
  /// What it allows on each device for a repacked copy of the call's weights, kept from run to run. It is 0
  /// unless they are in the store, and no step of the plan but a setup step writes them.
  int64_t keptBytes = 0;
};

/// A matmul's right side, or a convolution's filter where that is an operand. Null for any other step.
const View *weightsOf(const Step &step);

enum class BufferUse : uint8_t { Read, Write };

/// Visits each buffer that the step touches on any of its devices; one updated in place is both read and
/// written.
void forEachBuffer(const Step &step, llvm::function_ref<void(BufferId, BufferUse)> visit);
/// Visits each place where the step names a buffer, which may be changed.
void forEachBufferId(Step &step, llvm::function_ref<void(BufferId &)> visit);
void forEachSize(Step &step, llvm::function_ref<void(Size &)> visit);

/// The step as one device runs it at one batch: every size is a constant.
Step bind(Step step, const Binding &binding);

} // namespace allot::plan
