#pragma once

#include "passes/placement/Mesh.h"

// Which groups of devices the search tries. They come from the machine's links and speeds.
namespace allot {

/// The groups that one search may mix. An op has a few choices on each, and tables grow with a power of their
/// sum, so each grid has a search of its own.
struct SearchSpace {
  /// The first is one device, unless `keepsRowsApart`. Values that nothing else places go to its first
  /// device.
  std::vector<DeviceGroup> groups;
  /// Whether each row of the one grid, or each device of the one line, serves rows of the batch by itself.
  bool keepsRowsApart = false;
  /// With a mesh, the one group is its first stage. The graph is placed as if it all ran there, and each node
  /// then moves to its own stage.
  std::optional<Mesh> mesh;

  /// The groups that lie within `devices`, which is not empty.
  SearchSpace narrowedTo(llvm::ArrayRef<int> devices) const;
};

/// Every device, with shares in proportion to speed.
DeviceGroup everyDevice(const CompileOptions &options);

/// Every device, the fastest first, and otherwise with those that share a link side by side.
std::vector<int> deviceOrder(const CompileOptions &options);

/// Whether unequal devices get shares in proportion to speed. Stages must all be alike, and a baseline knows
/// nothing of speeds.
bool sharesBySpeed(const Strategy &degrees);

SearchSpace meshSpace(Mesh mesh, const CompileOptions &options);

/// The space without grids, and then, for `auto`, one for each useful grid. For `random:SEED` there is one,
/// with subsets and grids in any order and with any shares.
std::vector<SearchSpace> searchSpaces(const CompileOptions &options);

/// `replicas` sets of equally many neighbouring devices.
SearchSpace replicaSpace(const CompileOptions &options, int replicas);

} // namespace allot
