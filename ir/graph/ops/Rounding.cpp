#include "ir/graph/ops/Define.h"

#include <cmath>
#include <limits>

namespace allot::ops {
namespace {

using enum ScalarOp;

/// The nearest value of a narrower float format, with halves to even, held in F32. The gradient is rounded in
/// the same way, as it is where a framework stores the value in that format.
struct ReducePrecision : OpDefaults {
  static constexpr llvm::StringLiteral name = "reduce_precision";
  static constexpr OpKind kind = OpKind::Map;
  static constexpr std::array attributes{AttributeSpec{"exponent_bits", AttributeKind::Integer},
                                         AttributeSpec{"mantissa_bits", AttributeKind::Integer}};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    int64_t exponent = node.attributes.integer("exponent_bits"),
            mantissa = node.attributes.integer("mantissa_bits");
    if (node.inputType(0).element != ElementType::F32 || exponent < 2 || exponent > 8 || mantissa < 1 ||
        mantissa > 23)
      return typeError(node, "it rounds f32 to 2 to 8 exponent bits and 1 to 23 mantissa bits");
    return node.inputType(0);
  }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &node) { return fusedCost(node, 10); }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    return b.create(reducePrecision, dResult, node.attributes);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    int mantissa = static_cast<int>(node.attributes.integer("mantissa_bits"));
    int bias = (1 << (node.attributes.integer("exponent_bits") - 1)) - 1;
    auto wide = [&](double value) { return k.constant(Scalar::fromReal(ElementType::F64, value)); };
    KernelValue x = k.cast(k.element(node.inputs[0], index), ElementType::F64), size = k.apply(Abs, {x});
    // The last bit of `shifter` is worth one step of the format, so adding it rounds the rest away.
    KernelValue shifter = k.mul(k.apply(Max, {size, wide(std::ldexp(1, 1 - bias))}),
                                wide(std::ldexp(1, std::numeric_limits<double>::digits - 1 - mantissa)));
    KernelValue nearest = k.mul(k.sub(k.add(size, shifter), shifter), k.apply(Sign, {x}));
    KernelValue fits = k.apply(Less, {size, wide(std::ldexp(2 - std::ldexp(1, -mantissa - 1), bias))});
    KernelValue overflowed = k.mul(x, wide(std::numeric_limits<double>::infinity()));
    return k.cast(k.apply(Select, {fits, nearest, overflowed}), ElementType::F32);
  }
};

} // namespace

constinit const OpDef reducePrecision = defineOp<ReducePrecision>();

} // namespace allot::ops
