#pragma once

#include "codegen/cuda/Scope.h"

// Each writes the body of a pass, in which `block` is the number of the thread's block within the pass.
namespace allot::cuda {

void writePass(const Teams &teams, int64_t blockThreads, Scope scope);
void writePass(const Tiles &tiles, int64_t blockThreads, Scope scope);
void writePass(const Owners &owners, int64_t blockThreads, Scope scope);

/// Defines `begin` and `end`, the steps of `walk` that make up the piece `piece`, and the pieces' loop.
void enterPiece(const Pieces &pieces, const Walk &walk, Scope &scope);

} // namespace allot::cuda
