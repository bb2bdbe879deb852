#include "frontend/huggingface/Decoder.h"

#include "frontend/layers/Initializer.h"
#include "frontend/lower/Activations.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Tensors.h"
#include "ir/graph/Ops.h"
#include "ir/graph/ops/Attention.h"

#include <cmath>

namespace allot::frontend {
namespace {

Blob scaledNormalWeights(int64_t count, uint64_t seed, double deviation) {
  return Blob::lazy(count * sizeof(float), [=](llvm::MutableArrayRef<uint8_t> bytes) {
    llvm::copy(normalWeights(count, seed).bytes(), bytes.begin());
    for (float &value : llvm::MutableArrayRef(reinterpret_cast<float *>(bytes.data()), count))
      value *= static_cast<float>(deviation);
  });
}

/// Keeps the upper half of each float.
Blob narrowedToBf16(const Blob &floats) {
  return Blob::lazy(floats.size() / 2, [floats](llvm::MutableArrayRef<uint8_t> halves) {
    Blob loaded = llvm::cantFail(floats.load());
    for (size_t at = 0; at < halves.size(); at += 2)
      std::copy_n(&loaded.bytes()[2 * at + 2], 2, &halves[at]);
  });
}

class Decoder {
public:
  Decoder(Builder &b, Module &module, const DecoderRequest &request, Value tokens, Value attentionMask)
      : b(b), module(module), request(request), config(request.config), tokens(tokens),
        attentionMask(attentionMask), rows(tokens->type.dim(0)), length(tokens->type.dim(1)) {}

  Value gpt2() {
    Value x = embed("transformer.wte");
    enter("transformer.wpe");
    Value positions = randomWeight({config.positions, config.width}, config.initializerRange);
    if (length.size.at(1) > config.positions)
      return b.fail("it has " + llvm::Twine(config.positions) + " positions, and the texts have " +
                        length.str(),
                    "cut the texts to that length");
    x = b.add(x, b.slice(positions, 0, 0, length.size));
    x = dropout("transformer.drop", x, config.embeddingDropout);
    for (size_t layer = 0; layer < config.windows.size() && !b.failed(); ++layer)
      x = gpt2Block("transformer.h." + std::to_string(layer), layer, x);
    return head(layerNorm("transformer.ln_f", x), "transformer.wte");
  }

  Value llama() {
    Value x = embed("model.embed_tokens");
    makeRotaryTables();
    for (size_t layer = 0; layer < config.windows.size() && !b.failed(); ++layer)
      x = llamaBlock("model.layers." + std::to_string(layer), layer, x);
    return head(rmsNorm("model.norm", x), "model.embed_tokens");
  }

private:
  /// Later nodes and weights belong to the module `path`.
  void enter(const std::string &path) { b.setOrigin({request.path, "module '" + path + "'", path}); }

  Value parameter(llvm::StringRef suffix, const Shape &shape,
                  llvm::function_ref<Blob(int64_t count, uint64_t seed)> draw) {
    std::string name = b.origin().module + suffix.str();
    if (!module.findVariable(name)) {
      Blob drawn = request.weightType == ElementType::F16
                       ? Blob()
                       : draw(elementCount(shape).at(1), seedFor(name, request.seed));
      module.addVariable(
          {.name = name,
           .type = {request.weightType, shape},
           .initial = request.weightType == ElementType::BF16 ? narrowedToBf16(drawn) : drawn});
    }
    return readAsFloat(*module.findVariable(name));
  }
  Value readAsFloat(const Variable &variable) { return b.cast(b.read(variable), ElementType::F32); }
  Value randomWeight(const Shape &shape, double deviation) {
    return parameter(".weight", shape, [&](int64_t count, uint64_t seed) {
      return scaledNormalWeights(count, seed, deviation);
    });
  }
  Value gain(const Dim &size) {
    return parameter(".weight", {size}, [](int64_t count, uint64_t) { return filledWeights(count, 1); });
  }
  Value bias(const Dim &size) {
    return parameter(".bias", {size}, [](int64_t, uint64_t) { return Blob(); });
  }

  Value embed(const std::string &path) {
    enter(path);
    b.checkRange(
        tokens,
        {.max = config.vocabulary - 1, .subject = "token", .remedy = "use the model's own tokenizer"});
    Value vectors =
        take(b, randomWeight({config.vocabulary, config.width}, config.initializerRange), tokens, 0);
    if (!config.paddingToken || !request.isTraining || b.failed())
      return vectors;
    Value isPadding = b.apply(ScalarOp::Equal, tokens, static_cast<double>(*config.paddingToken));
    return b.select(b.broadcastOver(isPadding, vectors->type.shape, {2}), b.stopGradient(vectors), vectors);
  }

  Value head(Value x, const std::string &embedding) {
    if (!config.tiesEmbeddings)
      return linear("lm_head", x, config.vocabulary, false);
    enter("lm_head");
    Variable &table = *module.findVariable(embedding + ".weight");
    table.aliases = {"lm_head.weight"};
    return matmul(b, x, b.swapLastTwo(readAsFloat(table)));
  }

  Value product(const std::string &path, Value x, int64_t outputs, double deviation) {
    enter(path);
    if (b.failed())
      return x;
    // GPT-2's blocks store their matrices the other way round from torch.nn.Linear.
    if (config.architecture == DecoderConfig::Gpt2 && path != "lm_head")
      return matmul(b, x, randomWeight({x->type.dim(-1), outputs}, deviation));
    return matmul(b, x, b.swapLastTwo(randomWeight({outputs, x->type.dim(-1)}, deviation)));
  }

  Value linear(const std::string &path, Value x, int64_t outputs, bool hasBias) {
    Value y = product(path, x, outputs, config.initializerRange);
    return hasBias ? addBias(b, y, bias(outputs)) : y;
  }

  /// The last layer of a branch. Its bias is added where the branch joins the residual stream, so devices
  /// that share its sum may reduce that in any layout first.
  Value projection(const std::string &path, Value x, bool hasBias) {
    double branchCount =
        config.architecture == DecoderConfig::Gpt2 ? 2.0 * static_cast<double>(config.windows.size()) : 1;
    Value y = product(path, x, config.width, config.initializerRange / std::sqrt(branchCount));
    return hasBias ? b.add(y, bias(config.width)) : y;
  }

  Value layerNorm(const std::string &path, Value x) {
    enter(path);
    Value scaled = b.mul(standardize(b, x, {2}, config.normEpsilon).value, gain(config.width));
    return b.add(scaled, bias(config.width));
  }

  Value rmsNorm(const std::string &path, Value x) {
    enter(path);
    if (b.failed())
      return x;
    Value normalized = rmsNormalize(b, x, x->type.rank() - 1, config.normEpsilon);
    return b.mul(normalized, gain(x->type.dim(-1)));
  }

  Value dropout(const std::string &path, Value x, double ratio) {
    enter(path);
    return request.isTraining && ratio > 0 ? b.dropout(x, ratio, streamCount++) : x;
  }

  Value activate(const std::string &path, Value x) {
    enter(path);
    if (config.activation == DecoderConfig::Relu)
      return b.relu(x);
    if (config.activation == DecoderConfig::Silu)
      return b.mul(x, b.apply(ScalarOp::Sigmoid, x));
    return gelu(b, x, config.activation == DecoderConfig::TanhGelu);
  }

  Value splitHeads(Value x, int64_t heads) { return b.reshape(x, {rows, length, heads, config.headSize}); }

  /// Element i of a head pairs with element i + half. The tables are [length, 2, half], and the sines of the
  /// first half are negated.
  void makeRotaryTables() {
    enter("model.rotary_emb");
    int64_t half = config.headSize / 2;
    Shape shape = {length, 2, half};
    Value frequencies = b.constant({ElementType::F32, {half}}, Blob::copyOf(config.rotary.frequencies));
    Value angles = b.mul(b.cast(b.iota(shape, 0), ElementType::F32), frequencies);
    Value signs = b.apply(ScalarOp::Sub, b.scale(b.cast(b.iota(shape, 1), ElementType::F32), 2), 1);
    cosines = b.scale(b.apply(ScalarOp::Cos, angles), config.rotary.amplitude);
    sines = b.scale(b.mul(b.apply(ScalarOp::Sin, angles), signs), config.rotary.amplitude);
  }

  Value rotate(Value x, int64_t heads) {
    Shape shape = {rows, length, heads, 2, config.headSize / 2};
    Value pairs = b.reshape(x, shape);
    Value straight = b.mul(pairs, b.broadcast(cosines, shape, {1, 3, 4}));
    Value crossed = b.mul(b.slice(pairs, 3, 1, 2, -1), b.broadcast(sines, shape, {1, 3, 4}));
    return splitHeads(b.add(straight, crossed), heads);
  }

  /// The operands are [rows, length, heads, head size], and the result has its heads side by side.
  Value attend(const std::string &path, size_t layer, Value query, Value key, Value value) {
    enter(path);
    ops::Attention attention{.query = query, .key = key, .value = value, .maxOffset = 0};
    attention.scale = config.scalesByHeadSize ? 1 / std::sqrt(static_cast<double>(config.headSize)) : 1;
    if (config.scalesByLayer)
      attention.scale /= static_cast<double>(layer + 1);
    if (int64_t window = config.windows[layer])
      attention.minOffset = 1 - window;
    if (attentionMask) {
      attention.mask = b.reshape(b.cast(attentionMask, ElementType::Bool), {rows, 1, 1, length});
      attention.zeroesEmptyRows = true;
    }
    if (request.isTraining && config.attentionDropout > 0) {
      attention.dropout = config.attentionDropout;
      attention.draws = b.create(ops::random, {b.controlInput(seedInput), b.controlInput(stepInput)},
                                 Attributes().setInteger("stream", streamCount++),
                                 TensorType{ElementType::F32, {rows, config.heads, length, 1}});
    }
    return b.reshape(attention.build(b), {rows, length, config.heads * config.headSize});
  }

  Value addResidual(const std::string &block, Value x, Value branch) {
    enter(block);
    return b.add(x, branch);
  }

  Value gpt2Block(const std::string &block, size_t layer, Value x) {
    std::string attention = block + ".attn", mlp = block + ".mlp";
    Value packed = linear(attention + ".c_attn", layerNorm(block + ".ln_1", x), 3 * config.width, true);
    enter(attention);
    packed = b.reshape(packed, {rows, length, 3, config.heads, config.headSize});
    Value query = selectIndex(b, packed, 2, 0), key = selectIndex(b, packed, 2, 1),
          value = selectIndex(b, packed, 2, 2);
    Value branch = projection(attention + ".c_proj", attend(attention, layer, query, key, value), true);
    x = addResidual(block, x, dropout(attention + ".resid_dropout", branch, config.residualDropout));

    branch = linear(mlp + ".c_fc", layerNorm(block + ".ln_2", x), config.feedForward, true);
    branch = projection(mlp + ".c_proj", activate(mlp + ".act", branch), true);
    return addResidual(block, x, dropout(mlp + ".dropout", branch, config.residualDropout));
  }

  Value llamaBlock(const std::string &block, size_t layer, Value x) {
    std::string attention = block + ".self_attn", mlp = block + ".mlp";
    Value normalized = rmsNorm(block + ".input_layernorm", x);
    auto heads = [&](const char *letter, int64_t count) {
      return splitHeads(
          linear(attention + "." + letter + "_proj", normalized, count * config.headSize, config.hasQkvBias),
          count);
    };
    Value query = heads("q", config.heads), key = heads("k", config.keyHeads),
          value = heads("v", config.keyHeads);
    if (config.normalizesHeads) {
      query = rmsNorm(attention + ".q_norm", query);
      key = rmsNorm(attention + ".k_norm", key);
    }
    enter(attention);
    query = rotate(query, config.heads);
    key = rotate(key, config.keyHeads);
    x = addResidual(
        block, x,
        projection(attention + ".o_proj", attend(attention, layer, query, key, value), config.hasOutputBias));

    normalized = rmsNorm(block + ".post_attention_layernorm", x);
    Value gate = linear(mlp + ".gate_proj", normalized, config.feedForward, config.hasMlpBias);
    Value up = linear(mlp + ".up_proj", normalized, config.feedForward, config.hasMlpBias);
    Value gated = b.mul(activate(mlp + ".act_fn", gate), up);
    return addResidual(block, x, projection(mlp + ".down_proj", gated, config.hasMlpBias));
  }

  Builder &b;
  Module &module;
  const DecoderRequest &request;
  const DecoderConfig &config;
  Value tokens, attentionMask;
  Dim rows, length;
  Value cosines = nullptr, sines = nullptr;
  int64_t streamCount = 0;
};

} // namespace

Value buildDecoder(Builder &b, Module &module, const DecoderRequest &request, Value tokens,
                   Value attentionMask) {
  Decoder decoder(b, module, request, tokens, attentionMask);
  return request.config.architecture == DecoderConfig::Gpt2 ? decoder.gpt2() : decoder.llama();
}

} // namespace allot::frontend
