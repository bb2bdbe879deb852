#pragma once

#include "ir/plan/Buffer.h"

namespace allot::plan {

/// `offset` + Σ `strides[l]` · (variable of loop l). `strides` has an entry for each loop of the kernel, of
/// any sign.
struct Affine {
  Size offset;
  Sizes strides;
  friend bool operator==(const Affine &, const Affine &) = default;
};

/// The part of an address that is computed or may be out of range: `stride` times the value of the I64
/// instruction `index`. The access happens only if that value is in [0, `extent`). `stride` is never
/// negative.
struct CheckedIndex {
  int index = 0;
  Size extent;
  Size stride;
  friend bool operator==(const CheckedIndex &, const CheckedIndex &) = default;
};

/// An element of a buffer: `affine` plus each of `checked`. So the range of every access is known in advance.
struct Access {
  /// Position in `Kernel::operands`.
  int operand = 0;
  Affine affine;
  llvm::SmallVector<CheckedIndex, 0> checked;
  friend bool operator==(const Access &, const Access &) = default;
};

/// One value of a kernel. Instructions are pure, and refer to earlier ones by position.
struct Instruction {
  enum Kind : uint8_t {
    /// `constant`.
    Constant,
    /// The I64 value of `access.affine`.
    Index,
    /// The element at `access`, or 0 where one of its checks fails.
    Load,
    /// `op` on `arguments`.
    Apply,
    /// `arguments[0]` reduced by `reduction` over the loops of the one stage that lists this instruction.
    Reduce,
  };

  Kind kind = Constant;
  ElementType type = ElementType::F32;
  ScalarOp op = ScalarOp::Add;
  ReduceKind reduction = ReduceKind::Sum;
  llvm::SmallVector<int, 3> arguments;
  Scalar constant;
  Access access;
};

/// Writes the instruction `value`, unless a check of `access` fails.
struct Store {
  Access access;
  int value = 0;
  /// Adds to the element instead (floats only). Iterations of the stage may then meet on an element, and the
  /// result must be the same on every run. Plain stores of a stage never meet.
  bool accumulate = false;
};

/// A nest of inner loops that runs at each point of the parallel loops. With no loops it runs once.
struct Stage {
  /// Loops past the parallel ones, outermost first as `ArgMax` counts positions. Stages may share loops.
  llvm::SmallVector<int, 4> loops;
  /// The `Reduce` instructions that this stage computes. Only later stages use them.
  llvm::SmallVector<int, 2> reductions;
  std::vector<Store> stores;
};

struct KernelOperand {
  BufferId buffer;
  ElementType type = ElementType::F32;
};

/// Fused work that no library does. It means:
///
///     for each point of the parallel loops, in any order:
///       for each stage, in order:
///         for each point of the stage's loops:
///           evaluate what its reductions and stores need; then update the reductions and store
///
/// What a stage needs depends only on the parallel loops, its own loops and earlier stages' reductions.
/// Two parallel points never store to one element. An emitter may reorder, tile and split loops as it likes,
/// and so change the order of a sum, if every run gives the same bits. It may evaluate an instruction once or
/// often.
///
/// Operands are distinct buffers that do not overlap. One that is both loaded and stored is updated in place:
/// it is stored by the last stage only, and an element is loaded only by the point that stores it. Any extent
/// may be 0; a stage with such a loop runs no iterations.
struct Kernel {
  std::vector<KernelOperand> operands;
  /// The extent of each loop. The first `parallelCount` are the parallel loops, in no particular order.
  Sizes loops;
  int parallelCount = 0;
  std::vector<Instruction> instructions;
  std::vector<Stage> stages;
};

} // namespace allot::plan
