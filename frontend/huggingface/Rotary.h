#pragma once

#include "frontend/huggingface/Config.h"
#include "frontend/huggingface/Settings.h"

namespace allot::frontend {

/// `parameters` is the config's `rope_parameters`, or its older `rope_scaling`. `trainedLength` is its
/// `max_position_embeddings`. A fault is left in the settings that have it.
Rotary readRotary(Settings &config, Settings &parameters, int64_t headSize, int64_t trainedLength);

} // namespace allot::frontend
