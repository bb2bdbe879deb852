#include "runtime/cuda/Peers.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace allot::cuda {

Peers::Peers(const plan::Plan &plan, runtime::BackendSetup setup, const std::atomic<bool> &aborted)
    : setup(std::move(setup)), aborted(aborted), groupChannels(runtime::channelsOfGroups(plan)),
      everyoneChannel(runtime::firstBackendChannel + static_cast<int>(groupChannels.size())) {}

bool Peers::shareHost(int a, int b) const {
  return !setup.ranks ||
         setup.ranks->hostOf(setup.deviceRanks[a]) == setup.ranks->hostOf(setup.deviceRanks[b]);
}

Status Peers::spread(const std::vector<int> &group, std::string &bytes) const {
  if (!setup.ranks)
    return {};
  auto channel = groupChannels.find(group);
  runtime::Trade trade{.subject = "starting NCCL",
                       .channel = channel == groupChannels.end() ? everyoneChannel : channel->second,
                       .bytes = bytes,
                       .aborted = &aborted};
  if (!isLocal(group.front()))
    trade.senders = {setup.deviceRanks[group.front()]};
  else
    for (int device : group)
      if (!isLocal(device) && !llvm::is_contained(trade.receivers, setup.deviceRanks[device]))
        trade.receivers.push_back(setup.deviceRanks[device]);
  std::vector<std::string> received;
  ALLOT_CHECK(setup.ranks->trade(trade, received));
  if (!received.empty())
    bytes = received.front();
  return {};
}

Status Peers::meet(int own, int other) const {
  auto [low, high] = std::minmax(own, other);
  std::vector<std::string> received;
  return setup.ranks->trade({.subject = "checking a link",
                             .channel = everyoneChannel + high * (high - 1) / 2 + low + 1,
                             .receivers = {setup.deviceRanks[other]},
                             .senders = {setup.deviceRanks[other]},
                             .aborted = &aborted},
                            received);
}

static bool isReplicatedAcrossRanks(plan::Step step, const plan::Plan &plan,
                                    llvm::ArrayRef<int> deviceRanks) {
  std::set<int> splits;
  plan::forEachSize(step, [&](const plan::Size &size) {
    for (const plan::Size::Term &term : size.terms())
      for (plan::Size::Symbol symbol : term.symbols)
        if (symbol.isOfShard())
          splits.insert(symbol.split);
  });
  // Two devices do the same work if they hold the same shard of all that is split.
  std::map<std::vector<int64_t>, int> rankOfShards;
  return llvm::any_of(step.devices, [&](int device) {
    std::vector<int64_t> shards;
    for (int split : splits) {
      ShardBounds bounds = plan.splits[split].bounds(plan.maxBatch, device);
      shards.insert(shards.end(), {bounds.begin, bounds.size});
    }
    return rankOfShards.try_emplace(shards, deviceRanks[device]).first->second != deviceRanks[device];
  });
}

bool replicatesAcrossRanks(const plan::Plan &plan, const runtime::BackendSetup &setup,
                           llvm::function_ref<bool(const plan::Step &)> counts) {
  for (const plan::Program &program : plan.programs)
    for (const plan::Step &step : program.steps)
      if (setup.ranks && counts(step) && isReplicatedAcrossRanks(step, plan, setup.deviceRanks))
        return true;
  return false;
}

} // namespace allot::cuda
