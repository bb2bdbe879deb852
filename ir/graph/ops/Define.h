#pragma once

#include "ir/graph/Builder.h"
#include "ir/graph/KernelContext.h"
#include "ir/graph/Ops.h"

#include <array>
#include <concepts>

// What the files of this folder define ops with. docs/development.md walks through one.
namespace allot::ops {

using Index = llvm::ArrayRef<KernelValue>;

/// The facts that most ops share. An op's struct derives from this, and hides those that differ.
struct OpDefaults {
  static constexpr int minInputs = 1, maxInputs = 0;
  static constexpr std::array<AttributeSpec, 0> attributes{};
  static constexpr bool hasEffect = false, statesType = false;
};

/// For ops that spell out that no gradient flows through them.
struct NotDifferentiable {
  static Value gradient(Builder &, const Node &, Value, int) { return nullptr; }
};

template <class T>
concept HasElement = requires { &T::element; };
template <class T>
concept HasWrite = requires { &T::write; };
template <class T>
concept HasExpand = requires { &T::expand; };
template <class T>
concept HasLaterTypes = requires { &T::laterTypes; };
/// An op states `gradients` for the whole node, or `gradient` for one operand at a time.
template <class T>
concept HasGradients = requires { &T::gradients; };
template <class T>
concept HasGradient = requires { &T::gradient; };

/// Last operand first: a weight's gradient then precedes its layer's input's, and its reduction starts
/// sooner.
template <HasGradient T>
Gradients gradientsOneByOne(Builder &b, const Node &node, llvm::ArrayRef<Value> dResults,
                            llvm::ArrayRef<bool> isWanted) {
  Gradients gradients(node.inputs.size());
  for (int operand = static_cast<int>(gradients.size()) - 1; operand >= 0; --operand)
    if (isWanted[operand])
      gradients[operand] = T::gradient(b, node, dResults.front(), operand);
  return gradients;
}

constexpr bool isComputedByElement(OpKind kind) {
  return kind == OpKind::Map || kind == OpKind::View || kind == OpKind::Reduction || kind == OpKind::Window;
}

/// A forgotten rule fails here. A composite needs no gradient, because it is expanded before differentiation.
template <class T>
concept OpRules =
    requires(const Node &node) {
      { T::name } -> std::convertible_to<llvm::StringRef>;
      { T::inferType(node) } -> std::same_as<llvm::Expected<TensorType>>;
      { T::factors(node) } -> std::same_as<FactorRule>;
      { T::cost(node) } -> std::same_as<Cost>;
    } && (T::kind == OpKind::Composite ? HasExpand<T> : HasGradient<T> != HasGradients<T>) &&
    (!isComputedByElement(T::kind) || HasElement<T>) && (T::kind != OpKind::Scatter || HasWrite<T>);

template <OpRules T> constexpr OpDef defineOp() {
  OpDef op{.name = T::name,
           .kind = T::kind,
           .minInputs = T::minInputs,
           .maxInputs = std::max(T::minInputs, T::maxInputs),
           .attributes = T::attributes,
           .hasEffect = T::hasEffect,
           .statesType = T::statesType,
           .inferType = T::inferType,
           .factors = T::factors,
           .cost = T::cost};
  if constexpr (HasGradient<T>)
    op.gradients = gradientsOneByOne<T>;
  if constexpr (HasGradients<T>)
    op.gradients = T::gradients;
  if constexpr (HasLaterTypes<T>)
    op.laterTypes = T::laterTypes;
  if constexpr (HasElement<T>)
    op.element = T::element;
  if constexpr (HasWrite<T>)
    op.write = T::write;
  if constexpr (HasExpand<T>)
    op.expand = T::expand;
  return op;
}

/// "cannot apply OP to TYPES: `problem`".
llvm::Error typeError(const Node &node, const llvm::Twine &problem,
                      const llvm::Twine &remedy = "check the shapes and types that reach this node");
/// That `axes` ascend and lie within `rank`.
llvm::Error checkAxes(const Node &node, llvm::ArrayRef<int64_t> axes, int rank);
/// That the attribute `axis` is an axis of the first operand, and is not split.
llvm::Error checkWholeAxis(const Node &node);
llvm::Error checkF32(const Node &node);
/// That the operands of a library call are all F32, or all BF16.
llvm::Error checkLibraryTypes(const Node &node);

Shape dropAxes(llvm::ArrayRef<Dim> shape, llvm::ArrayRef<int64_t> axes);
/// `index`, with `count` entries from `axis` replaced by `middle`.
KernelIndex splice(Index index, int64_t axis, int64_t count, Index middle);

/// A factor for each axis of the result but `except`, which lies at the same axis of each operand of that
/// rank.
FactorRule axisFactors(const Node &node, llvm::ArrayRef<int64_t> except = {});
/// A factor for each axis of the first operand, where the result lacks `axes`.
FactorRule reductionFactors(const Node &node, llvm::ArrayRef<int64_t> axes);

/// Elementwise work usually shares its pass over memory with a neighbour.
inline Cost fusedCost(const Node &node, double flops) { return {node.type.elementCount(), flops, 0.3}; }

Attributes windowAttributes(const Window &window);
Window windowOf(const Node &node);
/// The extents of the positions that a window of `size` takes in `input`, which has two leading axes.
llvm::Expected<Shape> slideWindow(const Node &node, const TensorType &input, llvm::ArrayRef<int64_t> size);

} // namespace allot::ops
