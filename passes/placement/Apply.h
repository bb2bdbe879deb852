#pragma once

#include "passes/placement/Choices.h"

namespace allot {

/// What the search decided for one graph, by `Node::id`.
struct Placement {
  /// Null for sources. For a `read` or an `assign`, the variable's home.
  std::vector<const Choice *> choices;
  /// For a value with several uses: the layout that it is converted to once, and from there to what each use
  /// needs.
  std::vector<const Layout *> shared;
  /// For outputs that no choice places.
  DeviceGroup defaultGroup;
  /// Whether all outputs go to `defaultGroup`.
  bool gathersOutputs = false;
};

/// The layout in which the host reads an output that was computed in `layout`.
Layout outputLayout(const Layout &layout, const Placement &placement);

/// Gives each node its group and local type, and each variable its home, and inserts the conversions.
llvm::Error applyPlacement(Module &module, Graph &graph, const Placement &placement);

} // namespace allot
