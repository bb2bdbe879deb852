#include "tests/cuda_double/api/NcclExchange.h"

#include "ir/support/Bfloat.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <type_traits>
#include <utility>

namespace allot::cuda_double {

/// One collective, or one send with its receive.
struct Exchange {
  struct Part {
    NcclCall call;
    Caller caller;
    /// Passes when the call is next on its stream.
    Mark arrival;
    bool isDead = false;
    std::shared_ptr<Allocation> sendOwner, receiveOwner;
    const std::byte *send = nullptr;
    std::byte *receive = nullptr;
    /// Of a call of this process, whether the others have been told that it has arrived.
    bool isPosted = false;
    /// Of a call of another process, which has no communicator: what that process posted.
    std::shared_ptr<const std::string> posted;
  };

  /// By rank, or the sender and then the receiver.
  std::vector<std::optional<Part>> parts;
  bool isDone = false;
  /// The rank of each part, and the same name in every process.
  std::vector<int> ranks;
  std::string name;
};

namespace {

using Part = Exchange::Part;

/// All collectives share one channel. A sender and a receiver have their own.
constexpr std::pair collectiveChannel(-1, -1);

struct Orders {
  struct Entry {
    const Clique *clique;
    std::string description;
  };
  /// The collectives that the first device has issued and the second, which takes part, has not.
  std::map<std::pair<int, int>, std::deque<Entry>> ahead;
  /// By device.
  std::map<int, Mark> lastWork;
  std::map<int, std::pair<std::shared_ptr<Exchange>, const Clique *>> lastCollective;
};

bool isPointToPoint(Pattern pattern) { return pattern == Pattern::Send || pattern == Pattern::Recv; }

bool reduces(Pattern pattern) {
  return pattern == Pattern::AllReduce || pattern == Pattern::Reduce || pattern == Pattern::ReduceScatter;
}

size_t elementBytes(ncclDataType_t type) {
  constexpr size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  require(static_cast<size_t>(type) < std::size(sizes), "the double does not model data type ", type);
  return sizes[type];
}

std::string describe(const NcclCall &call) {
  constexpr const char *names[] = {"AllReduce",     "Broadcast", "Reduce", "AllGather",
                                   "ReduceScatter", "Send",      "Recv"};
  std::string words =
      text("nccl", names[static_cast<int>(call.pattern)], "(count ", call.count, ", type ", call.type);
  if (reduces(call.pattern))
    words += text(", op ", call.reduction);
  if (isPointToPoint(call.pattern))
    words += text(", peer ", call.other);
  if (call.pattern == Pattern::Broadcast || call.pattern == Pattern::Reduce)
    words += text(", root ", call.other);
  return words + ")";
}

/// What the call reads and what it writes. Either may be empty.
std::pair<Access, Access> accessesOf(const NcclCall &call) {
  const Communicator &communicator = *call.communicator;
  size_t block = call.count * elementBytes(call.type), all = block * communicator.clique->size;
  bool isRoot = communicator.rank == call.other;
  Pattern p = call.pattern;
  size_t sent = p == Pattern::Recv || (p == Pattern::Broadcast && !isRoot) ? 0
                : p == Pattern::ReduceScatter                              ? all
                                                                           : block;
  size_t received = p == Pattern::Send || (p == Pattern::Reduce && !isRoot) ? 0
                    : p == Pattern::AllGather                               ? all
                                                                            : block;
  return {{"the send buffer", call.send, sent, communicator.device},
          {"the receive buffer", call.receive, received, communicator.device, true}};
}

template <typename T>
void reduceAs(ncclRedOp_t reduction, std::byte *into, const std::byte *from, size_t count) {
  T *sums = reinterpret_cast<T *>(into);
  const T *terms = reinterpret_cast<const T *>(from);
  // Integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  auto combine = [&](auto function) { std::transform(sums, sums + count, terms, sums, function); };
  if (reduction == ncclSum)
    combine([](T a, T b) { return T(Wide(a) + Wide(b)); });
  else if (reduction == ncclProd)
    combine([](T a, T b) { return T(Wide(a) * Wide(b)); });
  else
    combine([&](T a, T b) { return (reduction == ncclMax ? a < b : b < a) ? b : a; });
}

/// Rounds after each term, as a ring does.
void reduceBfloats(ncclRedOp_t reduction, std::byte *into, const std::byte *from, size_t count) {
  auto *sums = reinterpret_cast<Bfloat *>(into);
  std::transform(sums, sums + count, reinterpret_cast<const Bfloat *>(from), sums, [&](Bfloat a, Bfloat b) {
    auto sum = static_cast<float>(a), term = static_cast<float>(b);
    reduceAs<float>(reduction, reinterpret_cast<std::byte *>(&sum), reinterpret_cast<std::byte *>(&term), 1);
    return Bfloat(sum);
  });
}

/// Null for fp16.
auto reducerFor(ncclDataType_t type) {
  constexpr decltype(&reduceAs<float>) reducers[] = {
      reduceAs<int8_t>,   reduceAs<uint8_t>, reduceAs<int32_t>, reduceAs<uint32_t>, reduceAs<int64_t>,
      reduceAs<uint64_t>, nullptr,           reduceAs<float>,   reduceAs<double>,   reduceBfloats};
  return reducers[type];
}

bool isLinkFaulty(const char *fault, const Part &from, const Part &to) {
  const char *disabled = std::getenv("NCCL_P2P_DISABLE");
  return !(disabled && disabled == std::string_view("1")) && !from.posted && !to.posted &&
         machine().faults.strikesLink(fault, from.call.communicator->device, to.call.communicator->device);
}

/// Every result is formed before any is written, since calls may be in place.
void deliver(const Exchange &exchange) {
  const NcclCall &first = exchange.parts[0]->call;
  size_t block = first.count * elementBytes(first.type), count = exchange.parts.size();
  std::vector<std::vector<std::byte>> results(count);
  for (size_t to = 0; to < count; ++to) {
    std::vector<std::byte> &result = results[to], zeros;
    for (const std::optional<Part> &from : exchange.parts) {
      if (!exchange.parts[to]->receive || !from->send)
        continue;
      const std::byte *bytes = from->send + (first.pattern == Pattern::ReduceScatter ? to * block : 0);
      if (isLinkFaulty("zero-link", *from, *exchange.parts[to])) {
        zeros.resize(block);
        bytes = zeros.data();
      }
      if (reduces(first.pattern) && !result.empty())
        reducerFor(first.type)(first.reduction, result.data(), bytes, first.count);
      else
        result.insert(result.end(), bytes, bytes + block);
    }
  }
  for (size_t to = 0; to < count; ++to)
    std::ranges::copy(results[to], exchange.parts[to]->receive);
}

bool match(const NcclCall &a, const NcclCall &b) {
  return a.count == b.count && a.type == b.type &&
         (isPointToPoint(a.pattern) ||
          std::tie(a.pattern, a.reduction, a.other) == std::tie(b.pattern, b.reduction, b.other));
}

bool hasArrived(const Part &part) {
  return part.posted || (!part.isDead && part.arrival.hasPassed() && !part.call.communicator->isAborted &&
                         !part.call.communicator->clique->isBroken);
}

/// Posts the calls that have arrived here, each as a line and then what it sends, and takes those of other
/// processes.
void tradeWithPeers(Exchange &exchange, const NcclCall &own) {
  Clique &clique = *own.communicator->clique;
  for (size_t index = 0; index < exchange.parts.size(); ++index) {
    std::optional<Part> &part = exchange.parts[index];
    std::string name = text(exchange.name, ".", index);
    if (part && !part->posted && hasArrived(*part) && !std::exchange(part->isPosted, true)) {
      const NcclCall &call = part->call;
      std::string_view sent(reinterpret_cast<const char *>(part->send), accessesOf(call).first.sizeBytes);
      clique.peers.post(name,
                        text(static_cast<int>(call.pattern), " ", call.count, " ", call.type, " ",
                             call.reduction, " ", call.other, "\n", sent),
                        exchange.ranks);
    }
    if (part || !clique.peers.members().contains(exchange.ranks[index]))
      continue;
    std::optional<std::string> contents = clique.peers.take(name);
    if (!contents)
      continue;
    size_t lineEnd = contents->find('\n'), count = 0;
    int pattern = 0, type = 0, reduction = 0, other = 0;
    std::istringstream(contents->substr(0, lineEnd)) >> pattern >> count >> type >> reduction >> other;
    NcclCall call{Pattern(pattern),       nullptr, nullptr, count, ncclDataType_t(type),
                  ncclRedOp_t(reduction), other};
    clique.isBroken |= !match(own, call);
    require(match(own, call), "mismatch: rank ", own.communicator->rank, " calls ", describe(own),
            " where rank ", exchange.ranks[index], " calls ", describe(call));
    auto sent = std::make_shared<const std::string>(contents->substr(lineEnd + 1));
    part = {.call = call,
            .send = sent->empty() ? nullptr : reinterpret_cast<const std::byte *>(sent->data()),
            .posted = sent};
  }
}

/// Runs the exchange if all of its calls are next on their streams. Says whether it has run. `own` is one of
/// them.
bool tryToRun(Exchange &exchange, const NcclCall &own) {
  if (exchange.isDone)
    return true;
  if (!own.communicator->clique->peers.members().empty())
    tradeWithPeers(exchange, own);
  for (const std::optional<Part> &part : exchange.parts)
    if (!part || !hasArrived(*part))
      return false;
  for (const std::optional<Part> &from : exchange.parts)
    for (const std::optional<Part> &to : exchange.parts)
      if (from->send && to->receive && isLinkFaulty("hung-link", *from, *to))
        return false;
  deliver(exchange);
  return exchange.isDone = true;
}

void requireMatch(const Exchange &exchange, const Part &part) {
  const NcclCall &a = part.call;
  for (const std::optional<Part> &other : exchange.parts) {
    if (!other || other->posted)
      continue;
    const NcclCall &b = other->call;
    if (!match(a, b)) {
      a.communicator->clique->isBroken = true;
      breach("mismatch: rank ", a.communicator->rank, " calls ", describe(a), " where rank ",
             b.communicator->rank, " calls ", describe(b));
    }
    requireOneGroup(part.caller, other->caller);
  }
}

void requireSameOrder(const NcclCall &call) {
  Clique &clique = *call.communicator->clique;
  int device = call.communicator->seat;
  auto &ahead = machine().state<Orders>().ahead;
  for (const auto &[rank, member] : clique.members) {
    if (member.seat == device)
      continue;
    std::deque<Orders::Entry> &theirs = ahead[{member.seat, device}];
    if (theirs.empty()) {
      ahead[{device, member.seat}].push_back({&clique, describe(call)});
      continue;
    }
    clique.isBroken |= theirs.front().clique != &clique;
    require(theirs.front().clique == &clique, "order: device ", device, " calls ", describe(call),
            " where device ", member.seat, " calls ", theirs.front().description, " on another communicator");
    theirs.pop_front();
  }
}

/// The mutation: a collective changes places with its device's last, if that has not run yet.
void maybeReorder(Part &part, const std::shared_ptr<Exchange> &exchange) {
  const Communicator &communicator = *part.call.communicator;
  auto [earlier, clique] = std::exchange(machine().state<Orders>().lastCollective[communicator.device],
                                         {exchange, communicator.clique.get()});
  Faults &faults = machine().faults;
  if (!earlier || earlier->isDone || clique != communicator.clique.get() ||
      !earlier->parts[communicator.rank] || faults.firedCount("reorder-collectives") ||
      !faults.strikesDevice("reorder-collectives", communicator.device))
    return;
  Part &other = *earlier->parts[communicator.rank];
  std::swap(part, other);
  std::swap(part.arrival, other.arrival);
  std::swap(part.caller, other.caller);
  requireMatch(*earlier, other);
}

std::shared_ptr<Exchange> join(const NcclCall &call, Caller caller) {
  Communicator &communicator = *call.communicator;
  bool isPair = isPointToPoint(call.pattern), isReceive = call.pattern == Pattern::Recv;
  std::pair<int, int> channel = !isPair     ? collectiveChannel
                                : isReceive ? std::pair(call.other, communicator.rank)
                                            : std::pair(communicator.rank, call.other);
  uint64_t number = communicator.callCounts[{channel.first, channel.second, isReceive}]++;
  auto &open = communicator.clique->open[channel];
  std::vector<int> ranks = {channel.first, channel.second};
  if (!isPair) {
    ranks.resize(communicator.clique->size);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  if (!open.contains(number))
    open[number] = std::make_shared<Exchange>(std::vector<std::optional<Part>>(ranks.size()), false, ranks,
                                              text(channel.first, ".", channel.second, ".", number));
  std::shared_ptr<Exchange> exchange = open[number];

  auto [read, write] = accessesOf(call);
  Part part{call,
            caller,
            call.stream->end(),
            machine().faults.strikesDevice("dead-rank", communicator.device),
            findAllocation(call.send),
            findAllocation(call.receive),
            static_cast<const std::byte *>(resolve(read)),
            static_cast<std::byte *>(resolve(write))};
  if (!isPair) {
    requireSameOrder(call);
    maybeReorder(part, exchange);
  }
  requireMatch(*exchange, part);
  exchange->parts[isPair ? isReceive : communicator.rank] = std::move(part);
  for (size_t index = 0; index < ranks.size(); ++index)
    if (!exchange->parts[index] && !communicator.clique->peers.members().contains(ranks[index]))
      return exchange;
  open.erase(number);
  return exchange;
}

} // namespace

void requireOneGroup(Caller first, Caller second) {
  require(first.thread != second.thread || first.group == second.group,
          "one thread calls for several ranks, so it must put their calls in one group");
}

void checkCall(const NcclCall &call) {
  const Communicator &communicator = *call.communicator;
  require(call.stream->device == communicator.device, "the communicator belongs to device ",
          communicator.device, ", the stream to device ", call.stream->device);
  require(!call.stream->capture, "a collective is captured; capture only the compute between collectives");
  require(call.other >= 0 && call.other < communicator.clique->size, "there is no rank ", call.other);
  require(call.reduction != ncclAvg, "ncclAvg divides by ranks, not by samples; use ncclSum");
  require(static_cast<size_t>(call.reduction) < ncclAvg, "there is no operator ", call.reduction);
  auto [read, write] = accessesOf(call);
  require(!reduces(call.pattern) || reducerFor(call.type), "the double does not reduce data type ",
          call.type);
  for (const Access &access : {read, write})
    if (resolve(access))
      requireAligned(access.address, elementBytes(call.type), access.role);
  size_t ownBlock = communicator.rank * call.count * elementBytes(call.type);
  bool isInPlace = read.begin() + (call.pattern == Pattern::ReduceScatter ? ownBlock : 0) ==
                   write.begin() + (call.pattern == Pattern::AllGather ? ownBlock : 0);
  require(isInPlace || !read.overlaps(write), "the buffers overlap without being in place");
}

void submitCalls(const std::vector<NcclCall> &calls, Caller caller) {
  Stream &stream = *calls[0].stream;
  Mark &last = machine().state<Orders>().lastWork[calls[0].communicator->seat];
  Work work{describe(calls[0])};
  for (const NcclCall &call : calls) {
    require(call.stream == &stream && stream.follows(last), "NCCL calls on device ", stream.device,
            " have no single order; use one communication stream for each device");
    auto [read, write] = accessesOf(call);
    for (const Access &earlier : work.accesses)
      require(!write.overlaps(earlier) && !(earlier.isWrite && read.overlaps(earlier)),
              "the calls of a group run at once, but ", describe(call), " overlaps another");
    work.accesses.insert(work.accesses.end(), {read, write});
  }
  std::vector<std::pair<std::shared_ptr<Exchange>, NcclCall>> exchanges;
  for (const NcclCall &call : calls)
    exchanges.emplace_back(join(call, caller), call);
  work.isReady = [exchanges] {
    bool isReady = true;
    for (const auto &[exchange, call] : exchanges)
      isReady &= call.communicator->isAborted || tryToRun(*exchange, call);
    return isReady;
  };
  work.needs = [exchanges] {
    std::vector<Mark> arrivals;
    for (const auto &[exchange, call] : exchanges)
      for (const std::optional<Part> &part : exchange->parts)
        if (part && !call.communicator->isAborted && !call.communicator->clique->isBroken)
          arrivals.push_back(part->arrival);
    return arrivals;
  };
  try {
    submit(stream, std::move(work));
  } catch (const Breach &) {
    for (const NcclCall &call : calls)
      call.communicator->clique->isBroken = true;
    throw;
  }
  last = stream.end();
  for (const NcclCall &call : calls)
    call.communicator->lastWork = last;
}

void forgetOrder(const Clique &clique) {
  Orders &orders = machine().state<Orders>();
  for (auto &[devices, entries] : orders.ahead)
    std::erase_if(entries, [&](const Orders::Entry &entry) { return entry.clique == &clique; });
  std::erase_if(orders.lastCollective, [&](const auto &last) { return last.second.second == &clique; });
}

} // namespace allot::cuda_double
