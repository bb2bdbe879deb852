// Ops that compute each element from a small neighbourhood. Their gradients gather too, so none needs
// atomics.
#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

struct PoolRules : OpDefaults {
  static constexpr OpKind kind = OpKind::Window;
  /// With `position`, `max_pool` gives the row-major place of each maximum within its window.
  static constexpr std::array attributes{AttributeSpec{"size", AttributeKind::Ints},
                                         AttributeSpec{"strides", AttributeKind::Ints},
                                         AttributeSpec{"dilations", AttributeKind::Ints},
                                         AttributeSpec{"pad_begin", AttributeKind::Ints},
                                         AttributeSpec{"pad_end", AttributeKind::Ints},
                                         AttributeSpec{"position", AttributeKind::Integer, false}};

  static Shape windowShape(const Node &node) { return Shape(node.attributes.ints("size")); }
  static ElementType positionType(const Node &node) {
    return elementCount(windowShape(node)).scale <= 256 ? ElementType::U8 : ElementType::I32;
  }
  static llvm::Expected<TensorType> pooledType(const Node &node, const TensorType &input) {
    ALLOT_ASSIGN(Shape shape, slideWindow(node, input, node.attributes.ints("size")));
    if (input.element == ElementType::Bool)
      return typeError(node, "it is not defined for bool", "cast the operand first");
    shape.insert(shape.begin(), {input.dim(0), input.dim(1)});
    return TensorType{input.element, shape};
  }
  static FactorRule factors(const Node &node) { return axisFactors(node, axesOf(node.type.rank(), {0, 1})); }
  static Cost cost(const Node &node) { return {node.inputType(0).elementCount(), 4, 1}; }
};

struct MaxPool : PoolRules {
  static constexpr llvm::StringLiteral name = "max_pool";
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_ASSIGN(TensorType type, pooledType(node, node.inputType(0)));
    return node.attributes.has("position") ? type.withElement(positionType(node)) : type;
  }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    Value positions = b.create(maxPool, node.inputs, Attributes(node.attributes).setInteger("position", 1));
    return b.create(maxPoolGradient, {dResult, positions}, node.attributes, node.inputType(0));
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    const TensorType &input = node.inputType(0);
    Window window = windowOf(node);
    bool wantsPosition = node.attributes.has("position");
    KernelValue best =
        k.reduce(wantsPosition ? ReduceKind::ArgMax : ReduceKind::Max, windowShape(node), [&](Index tap) {
          KernelIndex source(index);
          KernelValue isInside = k.truth();
          for (size_t i = 0; i < tap.size(); ++i) {
            KernelValue corner =
                k.sub(k.mul(index[i + 2], k.integer(window.strides[i])), k.integer(window.padBegin[i]));
            source[i + 2] = k.add(corner, k.mul(tap[i], k.integer(window.dilations[i])));
            if (window.padBegin[i] + window.padEnd[i] > 0)
              isInside = k.both(isInside, k.inRange(source[i + 2], input.shape[i + 2]));
          }
          KernelValue lowest = k.constant(Scalar::identity(ReduceKind::Max, input.element));
          return k.apply(ScalarOp::Select, {isInside, k.element(node.inputs[0], source), lowest});
        });
    return k.cast(best, node.type.element);
  }
};

/// Takes the gradient of a `max_pool`'s result and the positions of its maxima. Models do not contain it, so
/// it is never differentiated.
struct MaxPoolGradient : PoolRules, NotDifferentiable {
  static constexpr llvm::StringLiteral name = "max_pool_gradient";
  static constexpr int minInputs = 2;
  static constexpr bool statesType = true;
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_ASSIGN(TensorType pooled, pooledType(node, node.type));
    if (node.inputType(0) != pooled || node.inputType(1) != pooled.withElement(positionType(node)))
      return typeError(node, "they are not the result and the positions of pooling " + node.type.str());
    return node.type;
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    Window window = windowOf(node);
    llvm::ArrayRef<int64_t> size = node.attributes.ints("size");
    Shape covering; // How many windows can hold one element.
    for (size_t i = 0; i < size.size(); ++i)
      covering.emplace_back(window.dilations[i] * (size[i] - 1) / window.strides[i] + 1);
    return k.reduce(ReduceKind::Sum, covering, [&](Index back) {
      KernelIndex pooled(index);
      KernelValue isCovered = k.truth(), position = k.integer(0);
      for (size_t i = 0; i < size.size(); ++i) {
        KernelValue stride = k.integer(window.strides[i]), dilation = k.integer(window.dilations[i]);
        KernelValue padded = k.add(index[i + 2], k.integer(window.padBegin[i]));
        pooled[i + 2] = k.sub(k.div(padded, stride), back[i]);
        KernelValue offset = k.sub(padded, k.mul(pooled[i + 2], stride)), tap = k.div(offset, dilation);
        isCovered = k.both(isCovered, k.inRange(pooled[i + 2], node.inputType(0).shape[i + 2]));
        isCovered = k.both(isCovered, k.apply(ScalarOp::Less, {tap, k.integer(size[i])}));
        isCovered = k.both(isCovered, k.apply(ScalarOp::Equal, {k.mul(tap, dilation), offset}));
        position = k.add(k.mul(position, k.integer(size[i])), tap);
      }
      KernelValue chosen = k.cast(k.element(node.inputs[1], pooled), ElementType::I32);
      KernelValue isChosen = k.apply(ScalarOp::Equal, {chosen, k.cast(position, ElementType::I32)});
      return k.mask(k.both(isCovered, isChosen), k.element(node.inputs[0], pooled), node.type.element);
    });
  }
};

/// The tables of all axes lie end to end in `indices` and `weights`; see `AxisTaps`.
struct Resample : OpDefaults {
  static constexpr llvm::StringLiteral name = "resample";
  static constexpr OpKind kind = OpKind::Window;
  static constexpr std::array attributes{
      AttributeSpec{"axes", AttributeKind::Ints}, AttributeSpec{"sizes", AttributeKind::Ints},
      AttributeSpec{"taps", AttributeKind::Ints}, AttributeSpec{"indices", AttributeKind::Literal},
      AttributeSpec{"weights", AttributeKind::Literal}};

  static auto eachAxis(const Node &node) {
    return llvm::zip(node.attributes.ints("axes"), node.attributes.ints("sizes"),
                     node.attributes.ints("taps"));
  }

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkF32(node));
    TensorType type = node.inputType(0);
    llvm::ArrayRef<int64_t> axes = node.attributes.ints("axes");
    ALLOT_TRY(checkAxes(node, axes, type.rank()));
    const Literal &indices = node.attributes.literal("indices"),
                  &weights = node.attributes.literal("weights");
    bool isValid = node.attributes.ints("sizes").size() == axes.size() &&
                   node.attributes.ints("taps").size() == axes.size() && indices.type == ElementType::I32 &&
                   weights.type == ElementType::F32;
    int64_t entry = 0;
    for (auto [axis, size, taps] : eachAxis(node)) {
      const Dim &dim = type.dim(axis);
      isValid = isValid && !dim.cut && dim.size.isStatic() && size >= 0 && taps > 0 &&
                (Extent(size) * taps).scale <= indices.count() - entry;
      for (int64_t i = 0; isValid && i < size * taps; ++i, ++entry)
        isValid = indices.at(entry).integer >= -1 && indices.at(entry).integer < dim.size.scale;
      type.shape[axis] = size;
    }
    if (!isValid || entry != indices.count() || entry != weights.count())
      return typeError(node, "its tap tables do not match its axes, which must be whole and of fixed size");
    return type;
  }

  static FactorRule factors(const Node &node) { return axisFactors(node, node.attributes.ints("axes")); }
  static Cost cost(const Node &node) {
    return {node.type.elementCount() * elementCount(Shape(node.attributes.ints("taps"))), 2, 1};
  }

  /// The same op, with each table transposed.
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    const Literal &indices = node.attributes.literal("indices"),
                  &weights = node.attributes.literal("weights");
    std::vector<AxisTaps> transposed;
    int64_t entry = 0;
    for (auto [axis, size, taps] : eachAxis(node)) {
      std::vector<std::vector<std::pair<int32_t, float>>> readers(node.inputType(0).dim(axis).size.scale);
      AxisTaps &table = transposed.emplace_back(AxisTaps{.axis = axis});
      for (int64_t i = 0; i < size * taps; ++i, ++entry)
        if (int64_t source = indices.at(entry).integer; source >= 0) {
          readers[source].emplace_back(i / taps, weights.at(entry).real);
          table.taps = std::max<int64_t>(table.taps, std::ssize(readers[source]));
        }
      for (auto &row : readers) {
        row.resize(table.taps, {-1, 0});
        llvm::append_range(table.indices, llvm::make_first_range(row));
        llvm::append_range(table.weights, llvm::make_second_range(row));
      }
    }
    return b.resample(dResult, transposed);
  }

  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    return k.reduce(ReduceKind::Sum, Shape(node.attributes.ints("taps")), [&](Index tap) {
      KernelIndex source(index);
      KernelValue isUsed = k.truth(), weight = k.constant(Scalar::fromReal(ElementType::F32, 1));
      int64_t start = 0;
      for (auto [axis, size, taps] : eachAxis(node)) {
        KernelValue entry =
            k.add(k.add(k.integer(start), k.mul(index[axis], k.integer(taps))), tap.consume_front());
        source[axis] = k.cast(k.lookUp(node.attributes.literal("indices"), entry), ElementType::I64);
        isUsed = k.both(isUsed, k.apply(ScalarOp::LessEqual, {k.integer(0), source[axis]}));
        weight = k.mul(weight, k.lookUp(node.attributes.literal("weights"), entry));
        start += size * taps;
      }
      return k.mask(isUsed, k.mul(weight, k.element(node.inputs[0], source)), ElementType::F32);
    });
  }
};

} // namespace

constinit const OpDef maxPool = defineOp<MaxPool>(), maxPoolGradient = defineOp<MaxPoolGradient>(),
                      resample = defineOp<Resample>();

} // namespace allot::ops
