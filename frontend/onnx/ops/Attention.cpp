#include "frontend/lower/Activations.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

#include <cmath>

namespace allot::frontend {
namespace {

/// [batch, heads, length, width], from that or from [batch, length, heads · width].
Value splitHeads(Builder &b, Value x, int64_t heads) {
  if (x->type.rank() > 0 && !x->type.dim(-1).size.isStatic())
    return b.fail("the width of " + x->type.str() + " is not fixed",
                  "give the last dimension a size with --dim");
  if (x->type.rank() == 4)
    return x;
  if (x->type.rank() != 3 || !Extent(heads).divides(x->type.dim(2).size))
    return b.fail("cannot divide " + x->type.str() + " among " + llvm::Twine(heads) + " heads",
                  "give 4 dimensions, or 3 with q_num_heads and kv_num_heads");
  return b.transpose(b.reshape(x, {x->type.dim(0), x->type.dim(1), heads, x->type.dim(2).size / heads}),
                     {0, 2, 1, 3});
}

Value maskScores(Builder &b, Value allowed, Value scores) {
  return b.select(allowed, scores, b.splatLike(scores, -INFINITY));
}

Value applyMasks(OnnxNode &node, Builder &b, Value scores, Extent pastLength) {
  if (b.failed())
    return scores;
  Shape shape = scores->type.shape;
  if (Value mask = node.input(3)) {
    bool isBool = mask->type.element == ElementType::Bool;
    // Keys beyond the end of a short mask are left out.
    if (mask->type.rank() > 0 && (mask->type.dim(-1).size * shape[3].size).isStatic() &&
        mask->type.dim(-1).size.scale < shape[3].size.scale && !mask->type.dim(-1).isOne())
      mask = padWith(b, mask, mask->type.rank() - 1, 0, shape[3].size.scale - mask->type.dim(-1).size.scale,
                     b.splat(Scalar::fromReal(mask->type.element, isBool ? 0 : -INFINITY)));
    mask = b.broadcastTo(mask, shape);
    scores = isBool ? maskScores(b, mask, scores) : b.add(scores, mask);
  }
  if (node.flag("is_causal")) {
    Value last = b.add(b.iota(shape, 2), b.size(pastLength, ElementType::I64));
    scores = maskScores(b, b.apply(ScalarOp::LessEqual, {b.iota(shape, 3), last}), scores);
  }
  if (Value lengths = node.input(6)) {
    Value limit = b.broadcast(lengths, shape, {0});
    scores = maskScores(b, b.less(b.iota(shape, 3), limit), scores);
  }
  return scores;
}

llvm::Expected<Value> lowerAttention(OnnxNode &node, Builder &b) {
  Value query = splitHeads(b, node.input(0), node.integer("q_num_heads"));
  std::array<Value, 2> cached{};
  for (auto [position, value] : llvm::enumerate(cached)) {
    value = splitHeads(b, node.input(1 + position), node.integer("kv_num_heads"));
    if (Value past = node.input(4 + position))
      value = b.concat({past, value}, 2);
    node.setOutput(1 + position, {value});
  }
  ALLOT_TRY(b.takeError());
  Extent heads = query->type.dim(1).size;
  Value key = repeatHeads(b, cached[0], heads), value = repeatHeads(b, cached[1], heads);
  double scale = node.real("scale", 1 / std::sqrt(query->type.dim(3).size.scale));

  Value keyColumns = b.swapLastTwo(key);
  Value product = matmul(b, b.scale(query, scale), keyColumns), capped = product;
  if (double cap = node.real("softcap"); cap > 0)
    capped = b.scale(b.apply(ScalarOp::Tanh, {b.apply(ScalarOp::Div, product, cap)}), cap);
  Value masked = applyMasks(node, b, capped, node.input(4) ? node.input(4)->type.dim(2).size : 0);
  Value weights = node.input(3) || node.input(6) ? maskedSoftmax(b, masked, 3) : b.softmax(masked, 3);
  std::array stages = {product, capped, masked, weights};
  auto stage = static_cast<size_t>(node.integer("qk_matmul_output_mode"));
  if (stage >= stages.size())
    return node.fail("qk_matmul_output_mode is out of range", "use a mode from 0 to 3");
  node.setOutput(3, {stages[stage]});

  Value result = matmul(b, weights, value);
  if (node.input(0)->type.rank() == 4 || b.failed())
    return result;
  const TensorType &type = result->type;
  return b.reshape(b.transpose(result, {0, 2, 1, 3}), {type.dim(0), type.dim(2), heads * type.dim(3).size});
}

/// A table of angles' cosines or sines, as [batch, length, width / 2].
Value angleTable(OnnxNode &node, Builder &b, Value table) {
  Value positions = node.input(3);
  if (!positions)
    return table;
  if (table->type.rank() != 2 || !table->type.dim(0).size.isStatic())
    return b.fail("cannot look up positions in " + table->type.str(), "give it [positions, width / 2]");
  b.checkRange(positions, {.max = table->type.dim(0).size.scale - 1,
                           .subject = "position",
                           .remedy = "use shorter sequences, or longer tables"});
  return take(b, table, positions, 0);
}

llvm::Expected<Value> lowerRotaryEmbedding(OnnxNode &node, Builder &b) {
  Value x = splitHeads(b, node.input(0), node.integer("num_heads"));
  Value cosines = angleTable(node, b, node.input(1)), sines = angleTable(node, b, node.input(2));
  ALLOT_TRY(b.takeError());
  int64_t width = x->type.dim(3).size.scale, rotated = node.integer("rotary_embedding_dim");
  rotated = rotated == 0 ? width : rotated;
  if (rotated < 0 || rotated > width || rotated % 2 != 0 || cosines->type.rank() != 3 ||
      sines->type.rank() != 3)
    return node.fail("cannot rotate " + x->type.str() + " by " + cosines->type.str(),
                     "rotate an even part of each head, with an angle for each row, position and pair");
  cosines = unsqueeze(b, cosines, {1});
  sines = unsqueeze(b, sines, {1});
  bool interleaved = node.flag("interleaved");
  int64_t pairs = rotated / 2, step = interleaved ? 2 : 1;
  Value real = b.slice(x, 3, 0, pairs, step), imaginary = b.slice(x, 3, interleaved ? 1 : pairs, pairs, step);
  auto combine = [&](ScalarOp op, Value byCosine, Value bySine) {
    Value first = b.mul(byCosine, cosines);
    return unsqueeze(b, b.apply(op, {first, b.mul(bySine, sines)}), {interleaved ? 4 : 3});
  };
  Value result = b.concat({combine(ScalarOp::Sub, real, imaginary), combine(ScalarOp::Add, imaginary, real)},
                          interleaved ? 4 : 3);
  result = b.reshape(result, x->type.withDim(3, rotated).shape);
  if (rotated < width)
    result = b.concat({result, b.slice(x, 3, rotated, width - rotated)}, 3);
  if (node.input(0)->type.rank() == 4)
    return result;
  return b.reshape(b.transpose(result, {0, 2, 1, 3}), node.input(0)->type.shape);
}

} // namespace

void addAttentionOperators(OperatorTable &table) {
  table["Attention"] = {.lower = lowerAttention,
                        .limits = "`softcap` comes before the mask, as ONNX 1.22 defines it"};
  table["RotaryEmbedding"] = {lowerRotaryEmbedding};
}

} // namespace allot::frontend
