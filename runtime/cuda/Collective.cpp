#include "runtime/cuda/Collective.h"

#include "runtime/cuda/Instructions.h"

namespace allot::cuda {

plan::Kernel kernelOf(const plan::LocalTransfer &transfer) {
  using plan::Instruction;
  plan::Kernel kernel{.loops = {transfer.extents.begin(), transfer.extents.end()},
                      .parallelCount = static_cast<int>(transfer.extents.size())};
  auto accessTo = [&](const plan::Location &location) {
    kernel.operands.push_back({.type = transfer.type});
    return plan::Access{.operand = static_cast<int>(kernel.operands.size()) - 1,
                        .affine = {location.offset, {location.strides.begin(), location.strides.end()}}};
  };
  ScalarOp op = transfer.reduction == ReduceKind::Sum ? ScalarOp::Add : ScalarOp::Max;
  bool widens = transfer.type == ElementType::BF16 && transfer.sources.size() > 1;
  ElementType arithmetic = widens ? ElementType::F32 : transfer.type;
  std::optional<int> result;
  for (const plan::Location &source : transfer.sources) {
    int term = append(kernel, {.kind = Instruction::Load, .type = transfer.type, .access = accessTo(source)});
    term = widens ? apply(kernel, ScalarOp::Cast, arithmetic, {term}) : term;
    result = result ? apply(kernel, op, arithmetic, {*result, term}) : term;
  }
  if (!result)
    result = append(
        kernel, {.kind = Instruction::Constant, .type = transfer.type, .constant = {.type = transfer.type}});
  if (widens)
    result = apply(kernel, ScalarOp::Cast, transfer.type, {*result});
  kernel.stages = {{.stores = {{.access = accessTo(transfer.destination), .value = *result}}}};
  return kernel;
}

namespace {

class RouteBuilder {
public:
  RouteBuilder(const PrepareContext &context, Transport *transport)
      : context(context), transport(transport) {}

  Status add(const plan::Route &route) {
    ALLOT_CHECK(context.scratch.reserve(route.scratchBytes, scratch));
    if (!route.calls.empty()) {
      rehearseNext();
      ALLOT_CHECK(transport->addCalls(route.calls, context));
    }
    for (const plan::Round &round : route.rounds) {
      for (const plan::LocalTransfer &transfer : round.transfers)
        ALLOT_CHECK(addTransfer(transfer));
      if (round.sends.empty() && round.receives.empty())
        continue;
      rehearseNext();
      context.launch.actions.emplace_back([transport = transport, sends = packetsOf(round.sends),
                                           receives = packetsOf(round.receives)](cudaStream_t) {
        return transport->exchange(sends, receives);
      });
    }
    return {};
  }

private:
  void rehearseNext() {
    bool sparesTheStore = llvm::all_of(
        std::get<plan::Collective>(context.step.work).conversions,
        [](const plan::Conversion &conversion) { return conversion.to.buffer.space == plan::Space::Arena; });
    if (sparesTheStore && transport->hasCalls())
      context.launch.rehearsed.push_back(context.launch.actions.size());
  }

  uint8_t *startOf(const plan::Location &location) const {
    return location.buffer ? context.addressOf(*location.buffer) : scratch + location.scratchOffsetBytes;
  }
  uint8_t *addressOf(const plan::Location &location, ElementType type) const {
    return startOf(location) + location.offset * sizeInBytes(type);
  }

  std::vector<Packet> packetsOf(llvm::ArrayRef<plan::Message> messages) const {
    std::vector<Packet> packets;
    for (const plan::Message &message : messages)
      packets.push_back({message.peer, addressOf(message.location, message.type),
                         message.count * sizeInBytes(message.type)});
    return packets;
  }

  Status addTransfer(const plan::LocalTransfer &transfer) {
    auto isFlat = [&](const plan::Location &location) {
      return plan::isContiguous(transfer.extents, location.strides);
    };
    if (transfer.sources.size() > 1 || !isFlat(transfer.destination) ||
        !llvm::all_of(transfer.sources, isFlat)) {
      std::vector<void *> operands;
      for (const plan::Location &source : transfer.sources)
        operands.push_back(startOf(source));
      operands.push_back(startOf(transfer.destination));
      // It reduces over no loop, so it has no use for scratch of its own.
      return context.kernels.add(kernelOf(transfer), std::move(operands), context.scratch, context.launch);
    }
    uint8_t *from = transfer.sources.empty() ? nullptr : addressOf(transfer.sources.front(), transfer.type);
    uint8_t *to = addressOf(transfer.destination, transfer.type);
    size_t sizeBytes = llvm::product_of(transfer.extents) * sizeInBytes(transfer.type);
    context.launch.actions.emplace_back([from, to, sizeBytes](cudaStream_t stream) -> Status {
      if (from)
        ALLOT_CALL(cudaMemcpyAsync, to, from, sizeBytes, cudaMemcpyDeviceToDevice, stream);
      else
        ALLOT_CALL(cudaMemsetAsync, to, 0, sizeBytes, stream);
      return {};
    });
    return {};
  }

  const PrepareContext &context;
  Transport *transport;
  uint8_t *scratch = nullptr;
};

} // namespace

Status addCollective(const PrepareContext &context, Transport *transport) {
  return RouteBuilder(context, transport)
      .add(plan::routesOf(context.step, context.addresses.plan, context.addresses.program,
                          transport && transport->hasCalls())[context.gpu.index]);
}

} // namespace allot::cuda
