// Tensor cores run at full speed only on matrices whose rows are whole multiples of 16 bytes, which a
// vocabulary of 50,257 is not. Such a product takes operands padded with zeros, and its result is a slice.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"
#include "passes/transforms/Bf16Analysis.h"

#include <llvm/Support/MathExtras.h>

namespace allot {
namespace {

constexpr int64_t alignmentBytes = 16;
/// A product of fewer multiplications takes about as long as the launch that would pad it.
constexpr int64_t fewestMultiplications = int64_t{1} << 26;

bool isTransposed(Value matrix) {
  return matrix->is(ops::transpose) && matrix->attributes.ints("perm").back() != matrix->type.rank() - 1;
}

/// Pads what lies under the views, so that one kernel writes it and a tensor and its transpose share it.
Value padTo(Builder &b, Value value, const Shape &shape) {
  const Shape &own = value->type.shape;
  if (shape == own)
    return value;
  if (value->is(ops::transpose)) {
    Shape before = shape;
    for (auto [dim, axis] : llvm::zip(shape, value->attributes.ints("perm")))
      before[axis] = dim;
    return b.transpose(padTo(b, value->inputs[0], before), value->attributes.ints("perm"));
  }
  if (value->is(ops::reshape) && value->inputType(0).rank() > 0 &&
      value->inputType(0).dim(-1) == own.back() &&
      llvm::ArrayRef(shape).drop_back() == llvm::ArrayRef(own).drop_back())
    return b.reshape(padTo(b, value->inputs[0], value->inputType(0).withDim(-1, shape.back()).shape), shape);
  for (auto [axis, dim] : llvm::enumerate(shape))
    value = b.pad(value, static_cast<int64_t>(axis), 0, dim.size);
  return value;
}

Value sliceTo(Builder &b, Value value, const Shape &shape) {
  for (auto [axis, dim] : llvm::enumerate(shape))
    value = b.slice(value, static_cast<int64_t>(axis), 0, dim.size);
  return value;
}

/// Null if it is aligned already. Only a dimension that is some matrix's contiguous one matters.
Value paddedProduct(Builder &b, Value lhs, Value rhs, int64_t multiple) {
  auto aligned = [&](Dim dim, bool isContiguous) {
    if (isContiguous && dim.size.isStatic() && !dim.cut && !dim.isOne())
      dim.size = static_cast<int64_t>(llvm::alignTo(dim.size.scale, multiple));
    return dim;
  };
  Dim rows = aligned(lhs->type.dim(-2), isTransposed(lhs)), columns = aligned(rhs->type.dim(-1), true),
      depth = aligned(lhs->type.dim(-1), !isTransposed(lhs) || isTransposed(rhs));
  TensorType left = lhs->type.withDim(-2, rows).withDim(-1, depth),
             right = rhs->type.withDim(-2, depth).withDim(-1, columns);
  if (left == lhs->type && right == rhs->type)
    return nullptr;
  Value paddedLeft = padTo(b, lhs, left.shape);
  return b.matmul(paddedLeft, padTo(b, rhs, right.shape));
}

/// A bias is added before the slice, where the library can do it. Null if `add` is no such sum.
Value paddedSum(Builder &b, const Node &add, llvm::ArrayRef<Value> inputs) {
  size_t side = add.inputs[0]->is(ops::matmul) ? 0 : 1;
  Value product = inputs[side], spread = inputs[1 - side];
  if (!add.inputs[side]->is(ops::matmul) || !product->is(ops::slice) || !spread->is(ops::broadcast) ||
      spread->attributes.ints("axes") != llvm::ArrayRef<int64_t>(add.type.rank() - 1))
    return nullptr;
  while (product->is(ops::slice))
    product = product->inputs[0];
  return b.add(product, padTo(b, spread->inputs[0], {product->type.dim(-1)}));
}

} // namespace

llvm::Error padMatmuls(Module &module, const CompileOptions &options) {
  if (options.precision == plan::Precision::Fp32)
    return llvm::Error::success();
  bool hasPadded = false;
  for (Graph &graph : module.graphs) {
    Bf16Analysis analysis(module, graph, options);
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
      Value padded = nullptr;
      if (node.is(ops::elementwise(ScalarOp::Add))) {
        padded = paddedSum(b, node, inputs);
      } else if (node.is(ops::matmul) &&
                 node.op->cost(node).points.at(options.batch) >= fewestMultiplications) {
        if (analysis.isRounded(node))
          padded = paddedProduct(b, inputs[0], inputs[1], alignmentBytes / sizeInBytes(ElementType::BF16));
        else if (options.precision == plan::Precision::Tf32)
          padded = paddedProduct(b, inputs[0], inputs[1], alignmentBytes / sizeInBytes(ElementType::F32));
      }
      hasPadded |= padded != nullptr;
      return padded ? sliceTo(b, padded, node.type.shape) : nullptr;
    }));
  }
  // One padded tensor serves several products.
  return hasPadded ? simplify(module, options) : llvm::Error::success();
}

} // namespace allot
