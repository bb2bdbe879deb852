#pragma once

#include "ir/graph/Graph.h"
#include "ir/support/Routine.h"

namespace allot {

class Builder;
class KernelContext;

/// How passes treat an op, so that they need not know its name.
enum class OpKind : uint8_t {
  /// Has no operands, so it is made afresh in whichever layout a user needs.
  Source,
  /// Reads or assigns a variable, at the variable's home.
  Access,
  /// Each result element is computed from a few operand elements.
  Map,
  /// A `Map` that only renames positions, so that strides can express it.
  View,
  /// Reduces its operand over the attribute `axes`.
  Reduction,
  /// Each result element is a reduction over a small loop of the op's own.
  Window,
  /// Writes its result piece by piece, in a kernel of its own.
  Scatter,
  /// A matmul or a convolution, which a library runs on strided operands and may give an epilogue.
  Library,
  /// Runs whole as a `plan::Call`, and gives dense row-major results. Only such an op has several.
  Call,
  /// Names a later result of its operand.
  Result,
  /// One placement decision, which `partition` expands into other ops.
  Composite,
  /// Moves a tensor between layouts.
  Conversion,
  /// Hands a value to the runtime.
  Sink,
};

struct AttributeSpec {
  llvm::StringLiteral name;
  AttributeKind kind;
  bool required = true;
  /// The setting of a `plan::Call` whose node leaves the attribute out.
  double absent = 0;
};

/// Where a factor lies in a tensor: dimension `axis` is (something) × factor × `unit`.
struct FactorSite {
  int axis = 0;
  Extent unit;
};

/// A loop of an op that devices may share out. Loops that cannot be split are not listed.
struct Factor {
  Extent size;
  /// One for each operand. An operand without a site is needed whole on every device.
  llvm::SmallVector<std::optional<FactorSite>, 3> operands;
  /// A reduced factor has no site in the result, and splitting it leaves each device a partial sum.
  std::optional<FactorSite> result;
  /// For a composite that itself all-reduces when this factor is split, so that its result is never partial:
  /// the bytes of each such all-reduce, and how many a forward pass has.
  Extent exchangedBytes = 0;
  double exchanges = 0;
  /// As `result`, for each result after the first.
  llvm::SmallVector<std::optional<FactorSite>, 1> laterResults;
};
using FactorRule = llvm::SmallVector<Factor, 4>;

/// The work of a whole node, for each element of its largest loop nest. The device model turns work into
/// seconds.
struct Cost {
  /// The points of that loop nest.
  Extent points = 0;
  double flopsPerPoint = 0;
  /// How many times it goes through the memory of its operands and result. Fused ops share a pass.
  double passes = 0;
  /// For a library call.
  Routine routine = Routine::Matmul;
};

/// A value inside a kernel; see KernelContext.h.
struct KernelValue {
  int id = -1;
  friend auto operator<=>(const KernelValue &, const KernelValue &) = default;
};

/// One for each operand or result of a node; null where there is none.
using Gradients = llvm::SmallVector<Value, 3>;

/// All that is known about an op. `defineOp` in ops/Define.h fills it from a struct of rules.
struct OpDef {
  llvm::StringRef name;
  OpKind kind = OpKind::Map;
  int minInputs = 0, maxInputs = 0;
  llvm::ArrayRef<AttributeSpec> attributes;
  /// Whether the node stays even when nothing uses it.
  bool hasEffect = false;
  /// Whether the result's type is stated and not inferred.
  bool statesType = false;
  /// For a `Call`: whether it is made of matrix products. Its operands then need only a contiguous last axis,
  /// and otherwise must be dense and row-major.
  bool multiplies = false;

  /// Whether it runs at the rate of `Cost::routine`, and in bf16 under mixed precision.
  bool isLibraryCall() const { return kind == OpKind::Library || multiplies; }

  /// Operand counts and attribute kinds have been checked.
  llvm::Expected<TensorType> (*inferType)(const Node &) = nullptr;
  /// The types of the results after the first, of a node that has been checked. Null for an op with one.
  llvm::SmallVector<TensorType, 1> (*laterTypes)(const Node &) = nullptr;
  FactorRule (*factors)(const Node &) = nullptr;
  Cost (*cost)(const Node &) = nullptr;
  /// The vector-Jacobian product: from the gradients of the results, of which at least one is there, those of
  /// the operands that are wanted. Rules see local ops, on each device's own piece.
  Gradients (*gradients)(Builder &, const Node &, llvm::ArrayRef<Value> dResults,
                         llvm::ArrayRef<bool> isWanted) = nullptr;
  /// The kernel form: the result's element at `index`. Null for ops that no kernel computes.
  KernelValue (*element)(KernelContext &, const Node &, llvm::ArrayRef<KernelValue> index) = nullptr;
  /// The kernel form of a `Scatter` op.
  void (*write)(KernelContext &, const Node &) = nullptr;
  /// For composites: the same value from other ops, on `inputs`.
  Value (*expand)(Builder &, const Node &, llvm::ArrayRef<Value> inputs) = nullptr;
};

} // namespace allot
