#pragma once

#include "passes/placement/Choices.h"
#include "passes/placement/Mesh.h"

namespace allot {

/// Where the host reads outputs from.
struct OutputRule {
  /// For outputs that no choice places.
  int defaultDevice = 0;
  /// Whether all outputs go to `defaultDevice`.
  bool gathers = false;

  Layout defaultLayout() const { return Layout::replicated(DeviceGroup::single(defaultDevice)); }
  /// For an output that was computed in `layout`.
  Layout layoutFor(const Layout &layout) const;
};

/// What the search decided for one graph, by `Node::id`.
struct Placement {
  const LayoutTable *layouts = nullptr;
  /// Null for sources. For a `read` or an `assign`, the variable's home.
  std::vector<const Choice *> choices;
  /// For a value with several uses: the layout that it is converted to once, and from there to what each use
  /// needs.
  std::vector<const Layout *> shared;
  OutputRule outputs;
  /// If it is not null, the layouts are on its first stage, and stand for the same on each node's own.
  const Mesh *mesh = nullptr;
};

/// Gives each node its group and local type, and each variable its home, and inserts the conversions.
llvm::Error applyPlacement(Module &module, Graph &graph, const Placement &placement);

} // namespace allot
