#include "codegen/lower/Schedule.h"

#include <map>
#include <set>

namespace allot {
namespace {

using plan::BufferId;
using plan::BufferUse;

const plan::Collective *collectiveOf(const PendingStep &pending) {
  return std::get_if<plan::Collective>(&pending.step.work);
}

void appendByLine(std::vector<PendingStep> &order, PendingStep pending) {
  if (pending.lines.empty()) {
    order.push_back(std::move(pending));
    return;
  }
  // Each copy of the step would otherwise start with the whole grid.
  pending.step.devices.clear();
  for (plan::Conversion &conversion : std::get<plan::Collective>(pending.step.work).conversions)
    conversion.from.group = conversion.to.group = {};
  for (const DeviceGroup &line : pending.lines) {
    plan::Step &step = order.emplace_back(PendingStep{pending.step, pending.position}).step;
    step.devices = line.devices;
    llvm::sort(step.devices);
    for (plan::Conversion &conversion : std::get<plan::Collective>(step.work).conversions) {
      conversion.from.group = pending.isSend ? DeviceGroup::single(line.devices.front()) : line;
      conversion.to.group = pending.isSend ? DeviceGroup::single(line.devices.back()) : line;
    }
  }
}

/// A list scheduler. Data dependencies and barriers are hard constraints. The soft ones are given up only
/// when nothing else can run: that a pack goes whole, and that a variable's readers precede its update, which
/// can then be in place.
class Scheduler {
public:
  Scheduler(std::vector<PendingStep> pending, const plan::MemoryPlan &arena, bool overlaps)
      : steps(std::move(pending)), arena(arena), states(steps.size()) {
    findEdges();
    for (auto [id, step] : llvm::enumerate(steps)) {
      states[id].isUrgent = isUrgent(step, states[id], overlaps);
      if (step.pack)
        ++unreadyInPack[*step.pack];
    }
    for (int id = 0; id < std::ssize(steps); ++id)
      if (states[id].hardWaits == 0)
        markRunnable(id);
  }

  std::vector<PendingStep> run() {
    std::vector<PendingStep> order;
    size_t launchCount = 0;
    for (const PendingStep &step : steps)
      launchCount += std::max<size_t>(step.lines.size(), 1);
    order.reserve(launchCount);
    while (!runnable.empty()) {
      int next = std::get<2>(*(ready.empty() ? runnable : ready).begin());
      std::vector<int> launch = launchedWith(next);
      PendingStep step = std::move(steps[next]);
      for (int id : llvm::drop_begin(launch))
        llvm::append_range(std::get<plan::Collective>(step.step.work).conversions,
                           collectiveOf(steps[id])->conversions);
      appendByLine(order, std::move(step));
      for (int id : launch) {
        runnable.erase(keyOf(id));
        ready.erase(keyOf(id));
      }
      for (int id : launch)
        release(id);
    }
    return order;
  }

private:
  struct State {
    std::vector<int> hardSuccessors, softSuccessors;
    int hardWaits = 0, softWaits = 0;
    bool followsCollective = false, isUrgent = false;
  };
  /// Ends with the step's id.
  using Key = std::tuple<bool, int, int>;

  Key keyOf(int id) const { return {!states[id].isUrgent, steps[id].position, id}; }

  void findEdges() {
    std::map<BufferId, int> writers;
    std::map<BufferId, std::vector<int>> readers;
    for (int id = 0; id < std::ssize(steps); ++id) {
      for (BufferId buffer : steps[id].awaited)
        readers[buffer].push_back(id);
      forEachBuffer(steps[id].step, [&](BufferId buffer, BufferUse use) {
        if (use == BufferUse::Write)
          writers[buffer] = id;
        else
          readers[buffer].push_back(id);
      });
    }
    for (auto [buffer, writer] : writers)
      for (int reader : readers[buffer]) {
        // An accumulator reads what it wrote for the micro-batch before.
        if (reader == writer)
          continue;
        states[writer].hardSuccessors.push_back(reader);
        ++states[reader].hardWaits;
        states[reader].followsCollective |= collectiveOf(steps[writer]) != nullptr;
      }
    for (int id = 0; id < std::ssize(steps); ++id)
      for (const PendingStep::Assignment &assignment : steps[id].assignments)
        for (int reader : readers[assignment.variable])
          if (reader != id) {
            states[reader].softSuccessors.push_back(id);
            ++states[id].softWaits;
          }
  }

  /// Whether running the step early costs no memory that it would not free.
  bool isUrgent(const PendingStep &pending, const State &state, bool overlaps) const {
    if (const plan::Collective *collective = collectiveOf(pending))
      return !collective->movesParameters;
    bool allocates = false;
    forEachBuffer(pending.step, [&](BufferId buffer, BufferUse use) {
      allocates |= use == BufferUse::Write &&
                   arena.buffers[buffer.index].onDevice[pending.step.devices.front()].sizeBytes >
                       plan::bufferAlignment &&
                   llvm::none_of(pending.assignments,
                                 [&](const auto &assignment) { return assignment.next == buffer; });
    });
    return !allocates && !(overlaps && state.followsCollective);
  }

  void markRunnable(int id) {
    runnable.insert(keyOf(id));
    if (!steps[id].pack) {
      if (states[id].softWaits == 0)
        ready.insert(keyOf(id));
    } else if (--unreadyInPack[*steps[id].pack] == 0) {
      for (int member : launchedWith(id))
        ready.insert(keyOf(member));
    }
  }

  void release(int id) {
    for (int successor : states[id].softSuccessors)
      if (--states[successor].softWaits == 0 && runnable.contains(keyOf(successor)))
        ready.insert(keyOf(successor));
    for (int successor : states[id].hardSuccessors)
      if (--states[successor].hardWaits == 0)
        markRunnable(successor);
  }

  /// `id`, and then the runnable steps that share its launch.
  std::vector<int> launchedWith(int id) const {
    std::vector<int> launch = {id};
    const plan::Collective *own = collectiveOf(steps[id]);
    if (!own || (!steps[id].pack && own->kind != plan::CollectiveKind::AllReduce))
      return launch;
    auto signature = [&](const plan::Collective &collective) {
      const plan::Conversion &conversion = collective.conversions.front();
      return std::tie(collective.kind, conversion.from.group, conversion.to.group, conversion.from.reduction,
                      arena.buffers[conversion.to.buffer.index].type);
    };
    for (const Key &key : runnable) {
      int otherId = std::get<2>(key);
      const plan::Collective *other = collectiveOf(steps[otherId]);
      if (otherId != id && other && steps[otherId].pack == steps[id].pack &&
          steps[otherId].lines == steps[id].lines && signature(*other) == signature(*own))
        launch.push_back(otherId);
    }
    return launch;
  }

  std::vector<PendingStep> steps;
  const plan::MemoryPlan &arena;
  std::vector<State> states;
  std::map<int64_t, int> unreadyInPack;
  /// The steps whose data is there, and those of them whose soft constraints are met too.
  std::set<Key> runnable, ready;
};

} // namespace

std::vector<PendingStep> schedule(std::vector<PendingStep> steps, const plan::MemoryPlan &arena,
                                  bool overlaps) {
  return Scheduler(std::move(steps), arena, overlaps).run();
}

} // namespace allot
