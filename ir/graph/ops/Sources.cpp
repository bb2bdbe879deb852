// Ops that bring values into a graph.
#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

struct SourceRules : OpDefaults, NotDifferentiable {
  static constexpr OpKind kind = OpKind::Source;
  static constexpr int minInputs = 0;
  static constexpr bool statesType = true;
  static llvm::Expected<TensorType> inferType(const Node &node) { return node.type; }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &) { return {}; }
};

/// `micro_batch` says that the graph takes this many of the rows at a time.
struct GraphInput : SourceRules {
  static constexpr llvm::StringLiteral name = "input";
  static constexpr std::array attributes{AttributeSpec{"name", AttributeKind::Text},
                                         AttributeSpec{"requires_grad", AttributeKind::Integer, false},
                                         AttributeSpec{"micro_batch", AttributeKind::Integer, false}};
};

struct Read : SourceRules {
  static constexpr llvm::StringLiteral name = "read";
  static constexpr std::array attributes{AttributeSpec{"name", AttributeKind::Text}};
  static constexpr OpKind kind = OpKind::Access;
};

KernelValue globalOffset(KernelContext &k, const TensorType &type, Index index) {
  KernelValue offset = k.integer(0);
  for (auto [dim, position] : llvm::zip(type.shape, index))
    offset = k.add(k.mul(offset, k.extent(dim.size)), k.globalPosition(position, dim));
  return offset;
}

/// One element for all, or each element in row-major order.
struct Constant : SourceRules {
  static constexpr llvm::StringLiteral name = "constant";
  static constexpr std::array attributes{AttributeSpec{"value", AttributeKind::Literal}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    const Literal &value = node.attributes.literal("value");
    bool isWhole = value.data.size() % sizeInBytes(value.type) == 0;
    if (!isWhole || value.type != node.type.element ||
        (value.count() != 1 && node.type.elementCount() != value.count()))
      return nodeError(*node.origin,
                       "a constant of type " + node.type.str() + " has " + llvm::Twine(value.count()) + " " +
                           nameOf(value.type) + " values",
                       "give one value, or one for each element");
    return node.type;
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    if (std::optional<Scalar> value = splatValue(&node))
      return k.constant(*value);
    return k.lookUp(node.attributes.literal("value"), globalOffset(k, node.type, index));
  }
};

struct Size : SourceRules {
  static constexpr llvm::StringLiteral name = "size";
  static constexpr std::array attributes{AttributeSpec{"of", AttributeKind::Extent}};
  static KernelValue element(KernelContext &k, const Node &node, Index) {
    return k.cast(k.extent(node.attributes.extent("of")), node.type.element);
  }
};

struct Iota : SourceRules {
  static constexpr llvm::StringLiteral name = "iota";
  static constexpr std::array attributes{AttributeSpec{"axis", AttributeKind::Integer}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkAxes(node, node.attributes.integer("axis"), node.type.rank()));
    return node.type.withElement(ElementType::I64);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    int64_t axis = node.attributes.integer("axis");
    return k.globalPosition(index[axis], node.type.dim(axis));
  }
};

/// Uniform in [0, 1), from the seed, the step, the stream and the element's global position, so that it is
/// the same under any layout and can be computed again in the backward pass. For a micro-batch it also takes
/// the first row and the whole batch, and `row_stride` says how many elements lie between two rows.
struct Random : SourceRules {
  static constexpr llvm::StringLiteral name = "random";
  static constexpr OpKind kind = OpKind::Map;
  static constexpr int minInputs = 2, maxInputs = 4;
  static constexpr std::array attributes{AttributeSpec{"stream", AttributeKind::Integer},
                                         AttributeSpec{"row_stride", AttributeKind::Extent, false}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    for (Value input : node.inputs)
      if (input->type != TensorType{ElementType::I64})
        return typeError(node, "the seed and the step are i64 scalars");
    if (node.inputs.size() != (node.attributes.extent("row_stride") == 0 ? 2 : 4))
      return typeError(node, "a first row, a whole batch and a row_stride go together");
    return node.type.withElement(ElementType::F32);
  }
  static Cost cost(const Node &node) { return fusedCost(node, 12); }
  /// The element's position in the whole batch's tensor, which is outer × rows × `row_stride`.
  static KernelValue counterOf(KernelContext &k, const Node &node, Index index) {
    KernelValue offset = globalOffset(k, node.type, index);
    if (node.inputs.size() == 2)
      return offset;
    Extent stride = node.attributes.extent("row_stride"), period = stride * Extent::batch();
    KernelValue skippedRows = k.element(node.inputs[2], {});
    if (node.type.elementCount() != period) {
      KernelValue otherRows = k.sub(k.element(node.inputs[3], {}), k.extent(Extent::batch()));
      skippedRows = k.add(skippedRows, k.mul(k.div(offset, k.extent(period)), otherRows));
    }
    return k.add(offset, k.mul(skippedRows, k.extent(stride)));
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    KernelValue key =
        splitMix(k, k.element(node.inputs[0], {}), k.integer(node.attributes.integer("stream")));
    key = splitMix(k, key, k.element(node.inputs[1], {}));
    KernelValue bits = splitMix(k, key, counterOf(k, node, index));
    KernelValue top24 = k.cast(k.apply(ScalarOp::ShiftRight, {bits, k.integer(40)}), ElementType::I32);
    return k.mul(k.cast(top24, ElementType::F32), k.constant(Scalar::fromReal(ElementType::F32, 0x1p-24)));
  }

  /// Output number `counter` of the SplitMix64 generator that starts at `state`.
  static KernelValue splitMix(KernelContext &k, KernelValue state, KernelValue counter) {
    auto word = [&](uint64_t bits) {
      return k.constant(Scalar::fromInteger(ElementType::I64, static_cast<int64_t>(bits)));
    };
    auto fold = [&](KernelValue x, int shift) {
      return k.apply(ScalarOp::Xor, {x, k.apply(ScalarOp::ShiftRight, {x, k.integer(shift)})});
    };
    KernelValue x = k.add(state, k.mul(k.add(counter, k.integer(1)), word(0x9E3779B97F4A7C15)));
    x = k.mul(fold(x, 30), word(0xBF58476D1CE4E5B9));
    return fold(k.mul(fold(x, 27), word(0x94D049BB133111EB)), 31);
  }
};

} // namespace

constinit const OpDef input = defineOp<GraphInput>(), read = defineOp<Read>(),
                      constant = defineOp<Constant>(), size = defineOp<Size>(), iota = defineOp<Iota>(),
                      random = defineOp<Random>();

std::optional<Scalar> splatValue(Value value) {
  if (!value->is(constant) || value->attributes.literal("value").count() != 1)
    return std::nullopt;
  return value->attributes.literal("value").at(0);
}

} // namespace allot::ops
