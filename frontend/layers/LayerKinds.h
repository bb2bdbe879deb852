#pragma once

#include "frontend/layers/layers.pb.h"
#include "ir/graph/Builder.h"

namespace allot::frontend {

/// What the layers of one graph share. A layer's variables go under the module of the builder's origin.
struct LayerContext {
  Builder &b;
  Module &module;
  bool training = false;
  uint64_t seed = 0;
  int64_t nextStream = 0;
};

/// Lowers a layer that is neither a module nor a block's use. Failures are left in the builder.
Value lowerLayer(LayerContext &context, const layers::Layer &layer, llvm::ArrayRef<Value> inputs);

/// The field that states the layer's kind, such as `conv`; null if it has none.
const google::protobuf::FieldDescriptor *kindOf(const layers::Layer &layer);

} // namespace allot::frontend
