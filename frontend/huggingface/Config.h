#pragma once

#include "ir/support/Error.h"

#include <optional>
#include <vector>

namespace allot::frontend {

/// Rotary position embeddings. Pair i of a head turns by `frequencies[i]` radians for each position.
struct Rotary {
  std::vector<float> frequencies;
  /// Multiplies the sines and cosines.
  double amplitude = 1;
};

/// What a Hugging Face config.json says of a decoder-only language model.
struct DecoderConfig {
  /// Mistral and Qwen are Llamas with other settings.
  enum Architecture : uint8_t { Gpt2, Llama };
  enum Activation : uint8_t { Gelu, TanhGelu, Relu, Silu };

  Architecture architecture = Llama;
  int64_t vocabulary = 0, width = 0, feedForward = 0, heads = 0, keyHeads = 0, headSize = 0;
  /// The rows of GPT-2's table of positions.
  int64_t positions = 0;
  /// For each layer, how many positions a query sees, its own included; 0 for all up to its own.
  std::vector<int64_t> windows;
  Activation activation = Silu;
  double normEpsilon = 0;
  Rotary rotary;
  bool hasQkvBias = false, hasOutputBias = false, hasMlpBias = false;
  /// Whether each head of the queries and keys has an RMS norm.
  bool normalizesHeads = false;
  /// Whether scores are divided by the root of the head size, and by the layer's number from 1.
  bool scalesByHeadSize = true, scalesByLayer = false;
  bool tiesEmbeddings = false;
  /// The token whose embedding gets no gradient from the lookup.
  std::optional<int64_t> paddingToken;
  double embeddingDropout = 0, attentionDropout = 0, residualDropout = 0;
  /// The standard deviation of fresh weights.
  double initializerRange = 0;
  /// Whether the weights are saved as bfloat16.
  bool isBf16 = false;
};

/// A key that is left out has the default that transformers gives it. A setting that would change the model,
/// and that `DecoderConfig` cannot express, is an error.
llvm::Expected<DecoderConfig> readDecoderConfig(const std::string &path);

} // namespace allot::frontend
