#pragma once

#include "runtime/cpu/Move.h"

#include <array>

namespace allot::cpu {

/// One rank's part in a collective among the devices of several. It works for all of its devices at once, so
/// it sums their terms before any cross the network, and takes one copy of what several of them need. Each
/// sum is formed on one rank, in a fixed order: replicas are equal to the bit, and a run repeats exactly.
/// MPI's own collectives promise neither.
struct RankRoute {
  /// A contiguous place.
  struct Message {
    int peer = 0;
    Place place;
    int64_t sizeBytes = 0;
  };
  /// Local work, and then messages that are all under way at once.
  struct Stage {
    std::vector<Move> moves;
    std::vector<Message> sends, receives;
  };

  /// The first brings terms to the ranks that sum them, the second hands results on, and the third unpacks.
  std::array<Stage, 3> stages;
  int64_t scratchBytes = 0;
};

/// `deviceRanks` has the rank of each device of the plan. The collective is bound.
RankRoute routeOfRank(const plan::Collective &collective, const runtime::Addresses &addresses,
                      llvm::ArrayRef<int> deviceRanks, int rank);

} // namespace allot::cpu
