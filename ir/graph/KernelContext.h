#pragma once

#include "ir/graph/Op.h"

namespace allot {

/// A position in a tensor: one I64 value for each dimension, counted within the device's own piece.
using KernelIndex = llvm::SmallVector<KernelValue, 6>;

/// What an op writes its kernel form against. Whether an operand is loaded or computed in place is fusion's
/// choice, and the op does not see it.
class KernelContext {
public:
  using Body = llvm::function_ref<KernelValue(llvm::ArrayRef<KernelValue>)>;
  virtual ~KernelContext() = default;

  /// An index out of range is safe, and gives an arbitrary value.
  virtual KernelValue element(Value operand, llvm::ArrayRef<KernelValue> index) = 0;
  virtual KernelValue lookUp(const Literal &table, KernelValue position) = 0;
  virtual KernelValue constant(const Scalar &value) = 0;
  virtual KernelValue apply(ScalarOp op, llvm::ArrayRef<KernelValue> arguments) = 0;
  virtual KernelValue cast(KernelValue value, ElementType type) = 0;
  /// At the global batch, as I64.
  virtual KernelValue extent(Extent extent) = 0;
  /// This device's share of a cut's parts.
  virtual KernelValue shardSize(const Cut &cut) = 0;
  virtual KernelValue shardBegin(const Cut &cut) = 0;
  /// Reduces `body` over new loops. Reductions do not nest.
  virtual KernelValue reduce(ReduceKind kind, llvm::ArrayRef<Dim> loops, Body body) = 0;

  // For `OpDef::write`, which calls `parallelLoops` once, and then `store` once for each stage.
  virtual KernelIndex parallelLoops(llvm::ArrayRef<Dim> loops) = 0;
  virtual KernelIndex innerLoops(llvm::ArrayRef<Dim> loops) = 0;
  /// Writes the node's result at each point of `loops`, which `innerLoops` gave, unless `index` is out of
  /// range.
  virtual void store(llvm::ArrayRef<KernelValue> loops, llvm::ArrayRef<KernelValue> index, KernelValue value,
                     bool accumulate) = 0;

  KernelValue integer(int64_t value) { return extent(value); }
  KernelValue zero(ElementType type) { return constant(Scalar::fromInteger(type, 0)); }
  KernelValue add(KernelValue a, KernelValue b) { return apply(ScalarOp::Add, {a, b}); }
  KernelValue sub(KernelValue a, KernelValue b) { return apply(ScalarOp::Sub, {a, b}); }
  KernelValue mul(KernelValue a, KernelValue b) { return apply(ScalarOp::Mul, {a, b}); }
  KernelValue div(KernelValue a, KernelValue b) { return apply(ScalarOp::Div, {a, b}); }
  KernelValue both(KernelValue a, KernelValue b) { return apply(ScalarOp::And, {a, b}); }
  KernelValue truth() { return constant(Scalar::fromInteger(ElementType::Bool, 1)); }
  /// `value` where `condition` holds, and 0 elsewhere.
  KernelValue mask(KernelValue condition, KernelValue value, ElementType type) {
    return apply(ScalarOp::Select, {condition, value, zero(type)});
  }

  /// How much of `dim` this device holds.
  KernelValue localSize(const Dim &dim);
  KernelValue inRange(KernelValue position, const Dim &dim);
  KernelValue globalPosition(KernelValue local, const Dim &dim);
  /// Out of range for a position that this device does not hold.
  KernelValue localPosition(KernelValue global, const Dim &dim);
};

} // namespace allot
