// Ops that only rename positions.
#include "ir/graph/ReshapeGroups.h"
#include "ir/graph/ops/Define.h"
#include "ir/plan/Length.h"

#include <numeric>

namespace allot::ops {
namespace {

struct ViewRules : OpDefaults {
  static constexpr OpKind kind = OpKind::View;
  static Cost cost(const Node &) { return {}; }
};

struct Broadcast : ViewRules {
  static constexpr llvm::StringLiteral name = "broadcast";
  static constexpr bool statesType = true;
  static constexpr std::array attributes{AttributeSpec{"axes", AttributeKind::Ints}};
  static Ints newAxes(const Node &node) { return axesOf(node.type.rank(), node.attributes.ints("axes")); }
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkAxes(node, node.attributes.ints("axes"), node.type.rank()));
    if (dropAxes(node.type.shape, newAxes(node)) != node.inputType(0).shape)
      return typeError(node, "it does not stretch to " + shapeText(node.type.shape));
    return node.type.withElement(node.inputType(0).element);
  }
  static FactorRule factors(const Node &node) {
    FactorRule rule = axisFactors(node);
    for (auto [operandAxis, axis] : llvm::enumerate(node.attributes.ints("axes")))
      rule[axis].operands[0] = FactorSite{static_cast<int>(operandAxis)};
    return rule;
  }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    return b.sum(dResult, newAxes(node));
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    KernelIndex source;
    for (int64_t axis : node.attributes.ints("axes"))
      source.push_back(index[axis]);
    return k.element(node.inputs[0], source);
  }
};

struct Reshape : ViewRules {
  static constexpr llvm::StringLiteral name = "reshape";
  static constexpr bool statesType = true;

  /// How many elements one step along `axis` skips.
  static Extent strideOf(const TensorType &type, int axis) {
    return elementCount(llvm::ArrayRef(type.shape).drop_front(axis + 1));
  }
  /// The tensor's cut along one axis of its group, as a cut of all its elements in a row.
  static std::optional<Cut> flatCut(const TensorType &type, GridAxis over) {
    int axis = type.splitAxis(over);
    if (axis < 0)
      return std::nullopt;
    const Cut &cut = *type.dim(axis).cut;
    return Cut{cut.parts, cut.unit * strideOf(type, axis), cut.over};
  }
  static llvm::Expected<TensorType> inferType(const Node &node) {
    auto keepsCut = [&](GridAxis over) {
      return flatCut(node.type, over) == flatCut(node.inputType(0), over);
    };
    if (node.type.elementCount() != node.inputType(0).elementCount() || !keepsCut(GridAxis::Across) ||
        !keepsCut(GridAxis::Within))
      return typeError(node, "its elements do not fill " + shapeText(node.type.shape),
                       "make the new shape hold as many elements as the old");
    return node.type.withElement(node.inputType(0).element);
  }
  /// A factor is a range of the flat index that lies within one axis on each side.
  static FactorRule factors(const Node &node) {
    const TensorType &from = node.inputType(0), &to = node.type;
    FactorRule rule;
    if (to.elementCount() == 0)
      return rule;
    for (int i = 0; i < from.rank(); ++i)
      for (int j = 0; j < to.rank(); ++j) {
        Extent fromLow = strideOf(from, i), toLow = strideOf(to, j);
        Extent fromHigh = fromLow * from.dim(i).size, toHigh = toLow * to.dim(j).size;
        Extent low = commonMultiple(fromLow, toLow), high = commonDivisor(fromHigh, toHigh);
        if (low != high && low.divides(high))
          rule.push_back({.size = high / low,
                          .operands = {FactorSite{i, low / fromLow}},
                          .result = FactorSite{j, low / toLow}});
      }
    return rule;
  }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    return b.reshape(dResult, node.inputType(0).shape);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    const TensorType &from = node.inputType(0);
    KernelIndex source(from.rank(), k.integer(0));
    for (const ReshapeGroup &group : reshapeGroups(from.shape, node.type.shape)) {
      KernelValue flat = k.integer(0);
      for (int axis : group.to)
        flat = k.add(k.mul(flat, k.localSize(node.type.dim(axis))), index[axis]);
      for (int axis : llvm::reverse(llvm::drop_begin(group.from))) {
        source[axis] = k.apply(ScalarOp::Rem, {flat, k.localSize(from.dim(axis))});
        flat = k.div(flat, k.localSize(from.dim(axis)));
      }
      source[group.from.front()] = flat;
    }
    return k.element(node.inputs[0], source);
  }
};

struct Transpose : ViewRules {
  static constexpr llvm::StringLiteral name = "transpose";
  static constexpr std::array attributes{AttributeSpec{"perm", AttributeKind::Ints}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    const TensorType &from = node.inputType(0);
    if (!std::ranges::is_permutation(node.attributes.ints("perm"), axesOf(from.rank())))
      return typeError(node, "the permutation does not name each axis once");
    TensorType type{from.element};
    for (int64_t axis : node.attributes.ints("perm"))
      type.shape.push_back(from.dim(axis));
    return type;
  }
  static FactorRule factors(const Node &node) {
    FactorRule rule = axisFactors(node);
    for (auto [factor, axis] : llvm::zip(rule, node.attributes.ints("perm")))
      factor.operands[0] = FactorSite{static_cast<int>(axis)};
    return rule;
  }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    Ints inverse(node.type.rank());
    for (auto [position, axis] : llvm::enumerate(node.attributes.ints("perm")))
      inverse[axis] = static_cast<int64_t>(position);
    return b.transpose(dResult, inverse);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    KernelIndex source(index.size());
    for (auto [position, axis] : llvm::zip(index, node.attributes.ints("perm")))
      source[axis] = position;
    return k.element(node.inputs[0], source);
  }
};

/// `slice` and `pad` relate a long axis to evenly spaced elements of it, in opposite directions.
struct SpacingRules : ViewRules {
  static constexpr bool statesType = true;
  static constexpr std::array attributes{AttributeSpec{"axis", AttributeKind::Integer},
                                         AttributeSpec{"start", AttributeKind::Extent},
                                         AttributeSpec{"step", AttributeKind::Integer}};
  struct Spacing {
    int64_t axis;
    Extent start;
    int64_t step;
  };
  static Spacing spacingOf(const Node &node) {
    return {node.attributes.integer("axis"), node.attributes.extent("start"),
            node.attributes.integer("step")};
  }
  /// The longest blocks that both axes and the start are whole numbers of. A cut of each block carries
  /// through, as one by heads must where queries, keys and values are slices of one product.
  static int64_t blockLength(const Node &node) {
    auto [axis, start, step] = spacingOf(node);
    Extent from = node.inputType(0).dim(axis).size, to = node.type.dim(axis).size;
    if (step != 1 || !(start * from).isStatic() || !(from * to).isStatic() || from == 0 || to == 0)
      return 1;
    return std::gcd(start.scale, std::gcd(from.scale, to.scale));
  }
  static FactorRule factors(const Node &node) {
    FactorSite site{static_cast<int>(spacingOf(node).axis)};
    FactorRule rule = axisFactors(node, site.axis);
    if (blockLength(node) > 1)
      rule.push_back({blockLength(node), {site}, site});
    return rule;
  }
  /// Where the short axis starts in a device's piece of the long one.
  static KernelValue localStart(KernelContext &k, const Node &node) {
    Dim before = node.type.dim(spacingOf(node).axis);
    before.size = spacingOf(node).start;
    return k.localSize(before);
  }

  static llvm::Expected<TensorType> checkSpacing(const Node &node, const TensorType &few,
                                                 const TensorType &many) {
    auto [axis, start, step] = spacingOf(node);
    ALLOT_TRY(checkAxes(node, axis, node.inputType(0).rank()));
    if (few.rank() != many.rank())
      return typeError(node, "the result has another rank");
    Dim spaced = node.inputType(0).dim(axis);
    if (spaced.cut && !(spaced.cut->parts * spaced.cut->unit).divides(blockLength(node)))
      ALLOT_TRY(checkWholeAxis(node));
    Extent count = few.dim(axis).size, length = many.dim(axis).size;
    // Each bound is a short polynomial in the batch, which holds everywhere if it does at these sizes.
    auto fitsAt = [&](int64_t batch) {
      plan::Size first = toSize(start.withBatch(batch));
      plan::Size last = first + (toSize(count.withBatch(batch)) - 1) * step;
      return plan::isNeverNegative(step > 0 ? first : last) &&
             plan::isNeverNegative(toSize(length.withBatch(batch)) - 1 - (step > 0 ? last : first));
    };
    if (step == 0 || std::abs(step) > maxElementScale ||
        (count != 0 && !llvm::all_of(Ints{1, 2, 3, 1 << 16}, fitsAt)))
      return typeError(node, count.str() + " elements from " + start.str() + " in steps of " +
                                 llvm::Twine(step) + " do not fit an axis of " + length.str() + " at every " +
                                 (count.lengths || start.lengths || length.lengths ? "length" : "batch"));
    spaced.size = node.type.dim(axis).size;
    return node.inputType(0).withDim(axis, spaced);
  }
};

struct Slice : SpacingRules {
  static constexpr llvm::StringLiteral name = "slice";
  static llvm::Expected<TensorType> inferType(const Node &node) {
    return checkSpacing(node, node.type, node.inputType(0));
  }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    auto [axis, start, step] = spacingOf(node);
    return b.pad(dResult, axis, start, node.inputType(0).dim(axis).size, step);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    auto [axis, start, step] = spacingOf(node);
    return k.element(node.inputs[0],
                     splice(index, axis, 1, k.add(localStart(k, node), k.mul(index[axis], k.integer(step)))));
  }
};

struct Pad : SpacingRules {
  static constexpr llvm::StringLiteral name = "pad";
  static constexpr OpKind kind = OpKind::Map;
  static llvm::Expected<TensorType> inferType(const Node &node) {
    return checkSpacing(node, node.inputType(0), node.type);
  }
  static Cost cost(const Node &node) { return fusedCost(node, 2); }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    auto [axis, start, step] = spacingOf(node);
    return b.slice(dResult, axis, start, node.inputType(0).dim(axis).size, step);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    auto [axis, start, step] = spacingOf(node);
    KernelValue distance = k.sub(index[axis], localStart(k, node));
    KernelValue position = k.div(distance, k.integer(step));
    KernelValue isHit = k.both(k.inRange(position, node.inputType(0).dim(axis)),
                               k.apply(ScalarOp::Equal, {k.mul(position, k.integer(step)), distance}));
    return k.mask(isHit, k.element(node.inputs[0], splice(index, axis, 1, position)), node.type.element);
  }
};

} // namespace

constinit const OpDef broadcast = defineOp<Broadcast>(), reshape = defineOp<Reshape>(),
                      transpose = defineOp<Transpose>(), slice = defineOp<Slice>(), pad = defineOp<Pad>();

} // namespace allot::ops
