#include "tests/cuda_double/core/Streams.h"

#include <algorithm>
#include <chrono>
#include <ranges>

namespace allot::cuda_double {
namespace {

struct Streams {
  /// By number.
  std::vector<std::shared_ptr<Stream>> all;
  /// Those with queued work.
  std::vector<Stream *> busy;
};

Streams &streams() { return machine().state<Streams>(); }

bool isObserved(Mark mark) { return !mark.stream || mark.position <= mark.stream->observed; }

bool havePassed(const History &history) { return std::ranges::all_of(history, &Mark::hasPassed); }

size_t checksum(const Access &pinned) {
  return std::hash<std::string_view>()({static_cast<const char *>(pinned.address), pinned.sizeBytes});
}

/// Requires that the access races with no earlier one. Says whether it is the only pending use of its bytes.
bool checkOrder(const Stream &stream, const Work &work, const Access &access, Allocation &allocation) {
  bool isAlone = true;
  for (auto it = allocation.uses.begin(); it != allocation.uses.end();) {
    Stream *other = streams().all[it->first].get();
    std::deque<Allocation::Use> &uses = it->second;
    while (!uses.empty() && isObserved({other, uses.front().position}))
      uses.pop_front();
    for (const Allocation::Use &use : std::views::reverse(uses)) {
      bool isOrdered = stream.follows({other, use.position});
      if (isOrdered && access.owner != pinnedHost)
        break;
      if (!access.overlaps(use.access) || !(access.isWrite || use.access.isWrite))
        continue;
      isAlone = false;
      require(isOrdered, "race: ", work.name, " on stream ", stream.number,
              access.isWrite ? " writes " : " reads ", access.role, " at ", access.address, ", which ",
              *use.workName, " on stream ", other->number, use.access.isWrite ? " writes" : " reads",
              ", and no event orders them");
    }
    it = uses.empty() ? allocation.uses.erase(it) : std::next(it);
  }
  return isAlone;
}

void failMachine(const std::string &message) {
  reportBreach(message);
  machine().isPoisoned = true;
}

void execute(const Stream &stream, const Stream::Queued &queued) {
  for (const auto &[access, sum] : queued.checksums)
    require(checksum(access) == sum, "the host changed the pinned source before the copy had finished");
  auto start = std::chrono::steady_clock::now();
  if (queued.work->run)
    queued.work->run();
  std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  machine().device(stream.device).busySeconds += taken.count();
  for (const std::shared_ptr<Allocation> &allocation : queued.allocations)
    allocation->checkPadding();
}

bool runNext(Stream &stream) {
  if (stream.queue.empty() || machine().isPoisoned)
    return false;
  const Work &work = *stream.queue.front().work;
  if (work.isReady && !work.isReady())
    return false;
  setRunningWork(work.name.c_str());
  try {
    execute(stream, stream.queue.front());
  } catch (const Breach &broken) {
    failMachine(text(work.name, " on device ", stream.device, ": ", broken.message));
  }
  setRunningWork(nullptr);
  stream.queue.pop_front();
  ++stream.finished;
  if (stream.queue.empty())
    std::erase(streams().busy, &stream);
  return true;
}

/// Lets one stream run ahead by a random amount. False if none can run.
bool runBurst() {
  std::vector<Stream *> &busy = streams().busy;
  size_t first = busy.empty() ? 0 : machine().random(busy.size());
  for (size_t i = 0; i < busy.size(); ++i) {
    Stream &stream = *busy[(first + i) % busy.size()];
    if (!runNext(stream))
      continue;
    for (uint64_t more = machine().random(1 << machine().random(6)); more && runNext(stream);)
      --more;
    return true;
  }
  return false;
}

/// Leaves a cycle of waiting streams at the end of `path`, if one can be reached from `stream`.
bool findCycle(Stream *stream, std::vector<Stream *> &path, std::set<Stream *> &cleared) {
  if (auto it = std::ranges::find(path, stream); it != path.end()) {
    path.erase(path.begin(), it);
    return true;
  }
  if (cleared.contains(stream) || stream->queue.empty() || !stream->queue.front().work->needs)
    return false;
  path.push_back(stream);
  for (Mark mark : stream->queue.front().work->needs())
    if (!mark.hasPassed() && findCycle(mark.stream, path, cleared))
      return true;
  path.pop_back();
  cleared.insert(stream);
  return false;
}

/// Work that waits for a call not yet made is no deadlock, since another thread may still make it.
void checkForDeadlock() {
  std::vector<Stream *> path;
  std::set<Stream *> cleared;
  if (machine().isPoisoned ||
      std::ranges::none_of(streams().busy, [&](Stream *stream) { return findCycle(stream, path, cleared); }))
    return;
  std::string message = "deadlock: these wait for each other:";
  for (Stream *stream : path)
    message += text(" ", stream->queue.front().work->name, " on stream ", stream->number, " of device ",
                    stream->device, ";");
  message.pop_back();
  failMachine(message);
}

} // namespace

bool Mark::hasPassed() const { return !stream || position <= stream->finished; }

History Stream::fullHistory() {
  std::erase_if(history, isObserved);
  History all = history;
  all.push_back(end());
  return all;
}

bool Stream::follows(Mark mark) const {
  return mark.stream == this || isObserved(mark) || std::ranges::any_of(history, [&](Mark known) {
           return known.stream == mark.stream && known.position >= mark.position;
         });
}

std::shared_ptr<Stream> createStream(int device) {
  return streams().all.emplace_back(
      std::make_shared<Stream>(Stream{.number = streams().all.size(), .device = device}));
}

Stream &findStream(const void *handle) {
  // 1 and 2 are cudaStreamLegacy and cudaStreamPerThread.
  require(reinterpret_cast<uintptr_t>(handle) > 2, "a default stream is used; use only non-blocking streams");
  return *machine().lookup<Stream>(handle);
}

Stream &findLaunchStream(const void *handle) {
  Stream &stream = findStream(handle);
  int device = machine().useCurrentDevice();
  require(stream.device == device, "the stream belongs to device ", stream.device, ", but device ", device,
          " is current");
  return stream;
}

void submit(Stream &stream, std::shared_ptr<const Work> work) {
  requireSettled(stream);
  Stream::Queued queued{work};
  std::vector<Access> accesses = work->accesses;
  std::erase_if(accesses, [](const Access &access) { return !access.sizeBytes; });
  for (const Access &access : accesses)
    queued.allocations.push_back(checkAccess(access));
  if (stream.capture) {
    stream.capture->steps.push_back({stream.captureLane, work});
    return;
  }
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Access &access = accesses[i];
    if (!checkOrder(stream, *work, access, *queued.allocations[i]) || access.owner != pinnedHost)
      continue;
    if (access.isWrite)
      poison(resolve(access), access.sizeBytes);
    else
      queued.checksums.emplace_back(access, checksum(access));
  }
  ++stream.issued;
  for (size_t i = 0; i < accesses.size(); ++i)
    queued.allocations[i]->uses[stream.number].push_back({accesses[i], stream.issued, {work, &work->name}});
  if (stream.queue.empty())
    streams().busy.push_back(&stream);
  stream.queue.push_back(std::move(queued));
}

void submit(Stream &stream, Work work) { submit(stream, std::make_shared<const Work>(std::move(work))); }

void submitWait(Stream &stream, const History &history) {
  submit(stream, Work{.name = "an event wait",
                      .isReady = [history] { return havePassed(history); },
                      .needs = [history] { return history; }});
  for (Mark mark : history)
    if (!stream.follows(mark)) {
      std::erase_if(stream.history, [&](Mark known) { return known.stream == mark.stream; });
      stream.history.push_back(mark);
    }
}

bool runUntil(const History &history) {
  while (!havePassed(history))
    if (!runBurst()) {
      checkForDeadlock();
      return false;
    }
  return true;
}

bool poll(const History &history) {
  // Some polls stop short, so that callers meet work that is half done.
  if (!havePassed(history) && machine().random(4) == 0)
    runBurst();
  else
    runUntil(history);
  if (!havePassed(history))
    return false;
  for (Mark mark : history)
    if (!isObserved(mark))
      mark.stream->observed = mark.position;
  return true;
}

History deviceHistory(int device) {
  History history;
  for (Stream *stream : streams().busy)
    if (stream->device == device)
      history.push_back(stream->end());
  return history;
}

History allocationHistory(const Allocation &allocation) {
  History history;
  for (const auto &[number, uses] : allocation.uses)
    if (!uses.empty())
      history.push_back({streams().all[number].get(), uses.back().position});
  return history;
}

void requireNoCapture() { require(!thisThread().capture, "not allowed while this thread captures a graph"); }

void requireSettled(const Stream &stream) {
  require(!stream.unsettledNcclCalls,
          "an NCCL call on this stream returned ncclInProgress and has not been polled to success");
}

LibraryHandle::LibraryHandle() : device(machine().useCurrentDevice()) { requireNoCapture(); }

void LibraryHandle::submit(Stream &stream, Work work) {
  require(stream.device == device, "the handle belongs to device ", device, ", the stream to device ",
          stream.device);
  require(stream.capture || stream.follows(lastUse), "the handle is in use on another stream");
  cuda_double::submit(stream, std::move(work));
  if (!stream.capture)
    lastUse = stream.end();
}

} // namespace allot::cuda_double
