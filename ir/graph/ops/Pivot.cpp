#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

/// The mean of a few elements of the device's own piece, spread over `axes`. It is a cheap guess at the mean
/// of all, and differs from device to device. Only the expansion of `moment` makes it.
struct Pivot : OpDefaults, NotDifferentiable {
  static constexpr llvm::StringLiteral name = "pivot";
  static constexpr OpKind kind = OpKind::Window;
  static constexpr std::array attributes{AttributeSpec{"axes", AttributeKind::Ints}};
  static constexpr int64_t sampleCount = 64;

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkF32(node));
    ALLOT_TRY(checkAxes(node, node.attributes.ints("axes"), node.inputType(0).rank()));
    return TensorType{ElementType::F32, dropAxes(node.inputType(0).shape, node.attributes.ints("axes"))};
  }
  static FactorRule factors(const Node &node) {
    FactorRule rule = reductionFactors(node, node.attributes.ints("axes"));
    llvm::erase_if(rule, [](const Factor &factor) { return !factor.result; });
    return rule;
  }
  static Cost cost(const Node &node) { return {node.type.elementCount() * sampleCount, 4, 0}; }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    // Prime steps visit the positions of each axis evenly, and out of step with the other axes.
    constexpr std::array<int64_t, 4> steps = {7919, 6007, 4973, 3571};
    KernelValue total = k.reduce(ReduceKind::Sum, Dim(sampleCount), [&](Index sample) {
      KernelIndex source(index);
      for (auto [count, axis] : llvm::enumerate(node.attributes.ints("axes"))) {
        KernelValue distance = k.mul(sample[0], k.integer(steps[count % steps.size()]));
        source.insert(source.begin() + axis,
                      k.apply(ScalarOp::Rem, {distance, k.localSize(node.inputType(0).dim(axis))}));
      }
      return k.element(node.inputs[0], source);
    });
    return k.mul(total, k.constant(Scalar::fromReal(ElementType::F32, 1.0 / sampleCount)));
  }
};

} // namespace

constinit const OpDef pivot = defineOp<Pivot>();

} // namespace allot::ops
