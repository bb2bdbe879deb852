#pragma once

#include "ir/plan/Plan.h"

namespace allot {

/// What a buffer of the arena holds, as users count memory.
enum class BufferRole : uint8_t {
  /// Also an activation's gradient, and an input.
  Activation,
  /// Made from variables alone, as a gathered weight is.
  Weight,
  /// A parameter's gradient, on its way to the update.
  Gradient,
};

struct BufferLife {
  BufferRole role = BufferRole::Activation;
  /// The first and the last step during which it holds a value. One that a loop shares with the steps outside
  /// lives through all of the loop.
  int first = INT_MAX, last = -1;
};

/// By buffer of the program's arena.
std::vector<BufferLife> findBufferLives(const plan::Plan &plan, const plan::Program &program);

} // namespace allot
