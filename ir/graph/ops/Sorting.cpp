// Sorting, and what is built on it.
#include "ir/graph/ops/Define.h"

#include <cmath>

namespace allot::ops {
namespace {

/// Gives the first elements of each row in sorted order, as many as its type states, and then their
/// positions.
struct Sort : OpDefaults {
  static constexpr llvm::StringLiteral name = "sort";
  static constexpr OpKind kind = OpKind::Call;
  static constexpr bool statesType = true;
  static constexpr std::array attributes{AttributeSpec{"descending", AttributeKind::Integer, false}};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    const TensorType &from = node.inputType(0);
    if (from.rank() == 0 || node.type.rank() != from.rank() || from.dim(-1).cut)
      return typeError(node, "it needs a last axis that is not split, and keeps the other axes");
    if (from.element == ElementType::Bool)
      return typeError(node, "it is not defined for bool", "cast the operand first");
    Extent length = from.dim(-1).size, kept = node.type.dim(-1).size;
    if (!isAlwaysAtMost(kept, length))
      return typeError(node, "it cannot always keep " + kept.str() + " of " + length.str() + " elements",
                       length.lengths ? "keep fewer elements, or raise the least value of that length"
                                      : "keep no more elements than the axis has at a batch of 1");
    return from.withDim(-1, kept);
  }
  static llvm::SmallVector<TensorType, 1> laterTypes(const Node &node) {
    return {node.type.withElement(ElementType::I64)};
  }
  static FactorRule factors(const Node &node) {
    FactorRule rule = axisFactors(node, node.type.rank() - 1);
    for (Factor &factor : rule)
      factor.laterResults = {factor.result};
    return rule;
  }
  static Cost cost(const Node &node) {
    const TensorType &from = node.inputType(0);
    return {from.elementCount(), 8 * std::log2(2 + static_cast<double>(from.dim(-1).size.at(1))), 1};
  }
  static Gradients gradients(Builder &b, const Node &node, llvm::ArrayRef<Value> dResults,
                             llvm::ArrayRef<bool>) {
    return {b.create(scatterAdd, {dResults[0], b.result(&node, 1)},
                     Attributes().setInteger("axis", node.type.rank() - 1), node.inputType(0))};
  }
};

/// For each place along `axis` of a table, the last position along that axis at which the operand names the
/// place, or -1. Sorting brings equal indices together, so the last of each run is the only one to write.
struct LastWrite : OpDefaults {
  static constexpr llvm::StringLiteral name = "last_write";
  static constexpr OpKind kind = OpKind::Composite;
  static constexpr bool statesType = true;
  static constexpr std::array attributes{AttributeSpec{"axis", AttributeKind::Integer}};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkWholeAxis(node));
    const TensorType &indices = node.inputType(0);
    if (indices.element != ElementType::I64 || node.type.rank() != indices.rank())
      return typeError(node, "the indices must be i64, and have as many axes as the table");
    int64_t axis = node.attributes.integer("axis");
    return indices.withDim(axis, node.type.dim(axis).size);
  }
  static FactorRule factors(const Node &node) { return axisFactors(node, node.attributes.integer("axis")); }
  static Cost cost(const Node &node) { return Sort::cost(node); }
  static Value expand(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    int64_t axis = node.attributes.integer("axis");
    Extent count = inputs[0]->type.dim(axis).size;
    auto [places, positions] = b.sort(inputs[0], axis, count);
    Value next = b.apply(ScalarOp::Add, b.iota(places->type.shape, axis), 1);
    Value isFollowed = b.apply(ScalarOp::And, {b.less(next, b.size(count, ElementType::I64)),
                                               b.equal(b.gather(places, next, axis), places)});
    // Counted from 1, so that 0 is a place that nothing names. F64 holds any position exactly.
    Value counted = b.cast(b.apply(ScalarOp::Add, positions, 1), ElementType::F64);
    Value table = b.create(scatterAdd, {counted, b.select(isFollowed, b.splatLike(places, -1), places)},
                           node.attributes, node.type.withElement(ElementType::F64));
    return b.apply(ScalarOp::Sub, b.cast(table, ElementType::I64), 1);
  }
};

} // namespace

constinit const OpDef sort = defineOp<Sort>(), lastWrite = defineOp<LastWrite>();

} // namespace allot::ops
