#pragma once

#include "frontend/huggingface/Config.h"
#include "ir/graph/Builder.h"

namespace allot::frontend {

struct DecoderRequest {
  const DecoderConfig &config;
  /// For the origins of the nodes.
  std::string path;
  /// Whether to apply dropout.
  bool isTraining = false;
  /// For the weights, which are drawn as transformers draws those of a new model.
  uint64_t seed = 0;
  /// What the weights are stored as. Only F32 and BF16 ones are drawn.
  ElementType weightType = ElementType::F32;
};

/// Gives the logits of the I64 `tokens`, [rows, length]. `attentionMask` is null, or 0 at the positions that
/// no query may see. Weights that `module` lacks are added to it, under the names that transformers has for
/// them.
Value buildDecoder(Builder &b, Module &module, const DecoderRequest &request, Value tokens,
                   Value attentionMask);

} // namespace allot::frontend
