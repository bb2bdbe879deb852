#pragma once

#include "ir/graph/Builder.h"

#include <functional>

namespace allot::test {

/// A language model as GPT-2 has it: one product for queries, keys and values, a mask that all layers share,
/// and an embedding that is also the head.
struct Transformer {
  int64_t vocabulary, length, width, heads, layers;

  /// `tokens` is i64[B,length], and the result f32[B,vocabulary,length].
  Value build(Builder &b, Value tokens,
              const std::function<Value(const std::string &name, const allot::Shape &)> &parameter) const {
    const Extent batch = Extent::batch(), rows = batch * length;
    auto enter = [&](std::string path) { b.setOrigin({.module = std::move(path)}); };
    auto linear = [&](const std::string &path, Value x, int64_t outputs) {
      enter(path);
      Value product = b.matmul(x, parameter(path + ".weight", {x->type.dim(1), outputs}));
      return b.add(product, parameter(path + ".bias", {outputs}));
    };
    auto norm = [&](Value x) { return b.normalize(x, b.moment(x, 1, 1), b.moment(x, 1, 2), 1, 0.1); };

    enter("embedding");
    Value table = parameter("embedding.weight", {vocabulary, width});
    Value x =
        b.reshape(b.gather(table, b.broadcast(tokens, {batch, length, width}, {0, 1}), 0), {rows, width});
    allot::Shape square = {batch, heads, length, length};
    Value isPast = b.apply(ScalarOp::LessEqual, {b.iota(square, 3), b.iota(square, 2)});
    for (int64_t layer = 0; layer < layers; ++layer) {
      std::string block = "blocks." + std::to_string(layer);
      Value fused = linear(block + ".qkv", norm(x), 3 * width);
      auto byHead = [&](int64_t third) {
        Value part =
            b.reshape(b.slice(fused, 1, third * width, width), {batch, length, heads, width / heads});
        return b.transpose(part, {0, 2, 1, 3});
      };
      Value queries = byHead(0), scores = b.scale(b.matmul(queries, b.swapLastTwo(byHead(1))), 0.2);
      Value attention = b.softmax(b.select(isPast, scores, b.splatLike(scores, -30)), 3);
      Value mixed = b.transpose(b.matmul(b.dropout(attention, 0.1, layer), byHead(2)), {0, 2, 1, 3});
      x = b.add(x, linear(block + ".out", b.reshape(mixed, {rows, width}), width));
      Value hidden = b.apply(ScalarOp::Tanh, linear(block + ".up", norm(x), 4 * width));
      x = b.add(x, linear(block + ".down", hidden, width));
    }
    enter("head");
    Value logits = b.reshape(b.matmul(norm(x), b.swapLastTwo(table)), {batch, length, vocabulary});
    return b.transpose(logits, {0, 2, 1});
  }
};

} // namespace allot::test
