#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// How a window moves over the spatial dimensions, with one entry for each. Padding is never negative.
struct Window {
  Ints strides, dilations, padBegin, padEnd;
};

/// One axis of a separable linear map: out[i] = Σt weights[i·taps + t] · in[indices[i·taps + t]].
/// An index of -1 marks an unused tap. Resizing, average pooling and reflected padding are such maps.
struct AxisTaps {
  int64_t axis = 0;
  int64_t taps = 1;
  std::vector<int32_t> indices;
  std::vector<float> weights;
};

/// The allowed values of an index tensor, and the words for a value outside them.
struct RangeCheck {
  /// Both inclusive.
  int64_t min = 0, max = 0;
  /// A value allowed besides, such as the ignored label.
  std::optional<int64_t> except;
  /// Such as "label".
  std::string subject;
  std::string remedy;
};

/// Appends type-checked nodes to a graph. Axes are never negative.
///
/// A node that fails its check leaves an error in the builder, and a stand-in value of no particular type;
/// every later call does nothing. So a run of calls needs one `takeError` at its end, but code must test
/// `failed()` before it relies on the rank of a result.
class Builder {
public:
  explicit Builder(Graph &graph);
  ~Builder();
  Builder(const Builder &) = delete;
  Builder &operator=(const Builder &) = delete;

  Graph &target() const { return graph; }
  void setOrigin(Origin origin) { currentOrigin = std::make_shared<const Origin>(std::move(origin)); }
  const Origin &origin() const { return *currentOrigin; }
  void setGroup(DeviceGroup group) { currentGroup = std::move(group); }
  const DeviceGroup &group() const { return currentGroup; }
  void setRegion(std::string region) { currentRegion = std::move(region); }
  /// New nodes take the origin, group and region of `node`.
  void deriveFrom(const Node &node);

  bool failed() const { return failure.has_value(); }
  llvm::Error takeError();
  /// Records an error at the current origin, unless there is one already.
  Value fail(const llvm::Twine &problem, const llvm::Twine &remedy);

  /// `type` is needed by ops that cannot infer their result, and must agree for the others.
  Value create(const OpDef &op, llvm::ArrayRef<Value> inputs, Attributes attributes = {},
               std::optional<TensorType> type = std::nullopt);
  /// A result of `node` after the first, which is number 0 and is `node` itself.
  Value result(Value node, int index);

  // Sources and sinks.
  Value input(llvm::StringRef name, TensorType type);
  /// One of the control scalars of Roles.h.
  Value controlInput(llvm::StringRef name);
  Value read(const Variable &variable);
  void assign(const Variable &variable, Value value);
  Value splat(const Scalar &value, llvm::ArrayRef<Dim> shape = {});
  /// `value` in the type and shape of `like`.
  Value splatLike(Value like, double value);
  /// `data` is dense and row-major, and the shape is static.
  Value constant(TensorType type, Blob data);
  /// A scalar holding `extent` at the global batch.
  Value size(Extent extent, ElementType element);
  /// Each element's position along `axis`, as I64.
  Value iota(llvm::ArrayRef<Dim> shape, int64_t axis);
  /// Fails the run if any element of the integer tensor `indices` is out of range.
  void checkRange(Value indices, const RangeCheck &range);

  // Elementwise. Operands share an element type, and broadcast as in NumPy. `Cast` has its own call.
  Value apply(ScalarOp op, llvm::ArrayRef<Value> operands);
  /// `x` op `constant`.
  Value apply(ScalarOp op, Value x, double constant) { return apply(op, {x, splatLike(x, constant)}); }
  Value add(Value a, Value b) { return apply(ScalarOp::Add, {a, b}); }
  Value sub(Value a, Value b) { return apply(ScalarOp::Sub, {a, b}); }
  Value mul(Value a, Value b) { return apply(ScalarOp::Mul, {a, b}); }
  Value div(Value a, Value b) { return apply(ScalarOp::Div, {a, b}); }
  Value scale(Value x, double factor) { return factor == 1 ? x : apply(ScalarOp::Mul, x, factor); }
  Value less(Value a, Value b) { return apply(ScalarOp::Less, {a, b}); }
  Value equal(Value a, Value b) { return apply(ScalarOp::Equal, {a, b}); }
  Value select(Value condition, Value a, Value b) { return apply(ScalarOp::Select, {condition, a, b}); }
  /// `x` where `condition` holds, and 0 elsewhere.
  Value mask(Value condition, Value x) { return select(condition, x, splatLike(x, 0)); }
  Value cast(Value x, ElementType element);
  Value relu(Value x);
  Value stopGradient(Value x);
  /// `x`, to be read only once `after` has been computed. No work on it is shared or fused with work on `x`.
  Value barrier(Value x, Value after);

  // Shapes.
  /// Axis i of `x` becomes axis `axes[i]` of the result; `axes` ascends, and those dimensions are equal.
  Value broadcast(Value x, llvm::ArrayRef<Dim> shape, llvm::ArrayRef<int64_t> axes);
  /// As in NumPy: aligned at the end, with dimensions of 1 stretched.
  Value broadcastTo(Value x, llvm::ArrayRef<Dim> shape);
  /// Undoes the shape change of a reduction of `shape` over `axes`.
  Value broadcastOver(Value x, llvm::ArrayRef<Dim> shape, llvm::ArrayRef<int64_t> axes);
  Value reshape(Value x, llvm::ArrayRef<Dim> shape);
  /// Axis i of the result is axis `perm[i]` of `x`.
  Value transpose(Value x, llvm::ArrayRef<int64_t> perm);
  Value swapLastTwo(Value x);
  /// result[i] = x[start + i · step] along `axis`, for `count` elements. `step` may be negative.
  Value slice(Value x, int64_t axis, Extent start, Extent count, int64_t step = 1);
  /// The adjoint of `slice`: zeros, `size` long, with result[start + i · step] = x[i].
  Value pad(Value x, int64_t axis, Extent start, Extent size, int64_t step = 1);
  Value concat(llvm::ArrayRef<Value> parts, int64_t axis);

  /// Drops `axes`, which ascend.
  Value reduce(ReduceKind kind, Value x, llvm::ArrayRef<int64_t> axes);
  Value sum(Value x, llvm::ArrayRef<int64_t> axes) { return reduce(ReduceKind::Sum, x, axes); }
  Value mean(Value x, llvm::ArrayRef<int64_t> axes);

  /// `indices` (I64) has the result's shape: that of `data`, with `axis` replaced by any number of
  /// dimensions. result[before, at, after] = data[before, indices[before, at, after], after], or 0 if that is
  /// out of range.
  Value gather(Value data, Value indices, int64_t axis);
  /// The inverse of `gather`, for `indices` of the rank of the table, whose `axis` is `length` long: for each
  /// place, the last position along `axis` whose index names it, or -1. Indices out of range name no place.
  Value lastWrite(Value indices, int64_t axis, Extent length);
  /// `data`, with each element of `updates` written at its index along `axis`. Of several for one place, the
  /// last stays, and only it gets a gradient. The three have the same shape outside `axis`.
  Value scatter(Value data, Value indices, Value updates, int64_t axis);

  struct Sorted {
    /// The positions along the axis are I64.
    Value values, positions;
  };
  /// The first `count` elements along `axis` once it is sorted. Equal elements keep their order, and NaN is
  /// the greatest. It takes time n log n.
  Sorted sort(Value x, int64_t axis, Extent count, bool descending = false);

  /// F32 [batch..., m, k] by [batch..., k, n], with equal batch dimensions.
  Value matmul(Value lhs, Value rhs);
  /// F32 input[N, C, space...] with filter[K, C / groups, window...]. The groups follow from the shapes.
  Value conv(Value input, Value filter, const Window &window);
  /// The adjoint of `conv` in its input, which is a transposed convolution. `conv` of a tensor of `shape`
  /// must give the shape of `output`.
  Value convData(Value output, Value filter, const Window &window, llvm::ArrayRef<Dim> shape);
  /// Over x[N, C, space...]. Padding is never chosen. Sizes round down, so ceil mode needs more `padEnd`.
  Value maxPool(Value x, llvm::ArrayRef<int64_t> size, const Window &window);
  /// F32. `axes` ascend and are static.
  Value resample(Value x, llvm::ArrayRef<AxisTaps> axes);

  // Composites: each is one placement decision, and `partition` expands it with the collectives that it
  // needs.
  /// The mean (`order` 1) or biased variance (2) of F32 `x` over `axes`, exact even when the mean dwarfs the
  /// spread.
  Value moment(Value x, llvm::ArrayRef<int64_t> axes, int order);
  /// (x - mean) / sqrt(variance + epsilon), where the statistics lack `axes`.
  Value normalize(Value x, Value mean, Value variance, llvm::ArrayRef<int64_t> axes, double epsilon);
  Value softmax(Value x, int64_t axis, bool logarithm = false);
  /// Zeroes each element with probability `ratio`, and scales up the rest. The mask depends on the seed, the
  /// step, `stream` and the element's global position. Give each dropout of a module its own `stream`.
  Value dropout(Value x, double ratio, int64_t stream);

private:
  Graph &graph;
  std::shared_ptr<const Origin> currentOrigin;
  DeviceGroup currentGroup;
  std::string currentRegion;
  std::optional<std::string> failure;
  Node standIn;
  /// The control inputs among the graph's first `searchedNodes` nodes.
  std::vector<Value> controls;
  size_t searchedNodes = 0;
};

/// 0 to `rank` - 1, without `except`.
Ints axesOf(int rank, llvm::ArrayRef<int64_t> except = {});

} // namespace allot
