#pragma once

#include "ir/graph/Text.h"

namespace allot::frontend {

/// The lowerings of this folder that textual IR may call, as the PyTorch front end does. docs/ir.md lists
/// them.
llvm::ArrayRef<TextFunction> textFunctions();
/// A part of them.
std::vector<TextFunction> layerFunctions();

} // namespace allot::frontend
