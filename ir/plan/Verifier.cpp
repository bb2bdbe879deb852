#include "ir/plan/Verifier.h"

#include "ir/plan/Loops.h"
#include "ir/plan/Printer.h"
#include "ir/plan/Transfer.h"
#include "ir/plan/VerifierParts.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringSet.h>

#include <set>

namespace allot::plan::verifier {
namespace {

constexpr int maxBatchPower = 8;

llvm::Error checkDevices(llvm::ArrayRef<int> devices, const Plan &plan) {
  ALLOT_TRY(require(!devices.empty(), "names no device"));
  for (auto [position, device] : llvm::enumerate(devices)) {
    ALLOT_TRY(require(isIndex(device, plan.deviceCount()), "there is no device {0}", device));
    ALLOT_TRY(
        require(!llvm::is_contained(devices.take_front(position), device), "names device {0} twice", device));
  }
  return llvm::Error::success();
}

llvm::Error checkGroup(const DeviceGroup &group, const Plan &plan) {
  ALLOT_TRY(checkDevices(group.devices, plan));
  ALLOT_TRY(require(group.hasValidShape(), "its devices form no grid of {0} columns", group.columns));
  auto inRange = [](int weight) { return weight >= 1 && weight <= DeviceGroup::maxWeight; };
  return require(group.weights.empty() ||
                     (group.weights.size() == group.devices.size() && llvm::all_of(group.weights, inRange)),
                 "its group needs a weight from 1 to {0} for each device", DeviceGroup::maxWeight);
}

llvm::Error checkSplit(const Split &split, const Plan &plan) {
  ALLOT_TRY(require(split.scale >= 0 && isIndex(split.batchPower, maxBatchPower + 1) &&
                        split.parts(plan.maxBatch) <= maxSize,
                    "its number of parts is out of range"));
  ALLOT_TRY(checkEnum(split.over, split.group.isGrid() ? 3 : 1, "axis of its group"));
  return checkGroup(split.group, plan);
}

bool hasKnownSymbols(const Size &size, size_t splitCount) {
  return llvm::all_of(size.terms(), [&](const Size::Term &term) {
    return llvm::all_of(term.symbols, [&](Size::Symbol symbol) {
      return symbol.isOfShard() ? isIndex(symbol.split, splitCount)
                                : symbol.kind == Size::Symbol::Batch || symbol.length;
    });
  });
}

llvm::Error checkDependsOnBatchAlone(llvm::ArrayRef<Size> sizes) {
  if (llvm::all_of(sizes, [](const Size &size) { return hasKnownSymbols(size, 0); }))
    return llvm::Error::success();
  return fault("the extents " + shapeStr(sizes) + " depend on more than the batch");
}

llvm::Error checkBuffer(const Buffer &buffer, const MemoryPlan &memory, Space space) {
  ALLOT_TRY(require(isIndex(buffer.slotCount - int64_t{1}, space == Space::Store ? 1 : maxMicroBatchCount),
                    "cannot have {0} slots", buffer.slotCount));
  ALLOT_TRY(checkEnum(buffer.type, elementTypeCount, "element type"));
  ALLOT_TRY(
      require(buffer.onDevice.size() == memory.sizeBytes.size(), "needs one allocation for each device"));
  for (auto [device, place, total] : llvm::enumerate(buffer.onDevice, memory.sizeBytes)) {
    ALLOT_TRY(require(place.offsetBytes % bufferAlignment == 0, "is not aligned on device {0}", device));
    ALLOT_TRY(require(isIndex(place.offsetBytes, maxSize) &&
                          isIndex(place.sizeBytes, maxSize / buffer.slotCount) &&
                          (place.sizeBytes == 0 ||
                           buffer.allSlots(static_cast<int>(device)).sizeBytes <= total - place.offsetBytes),
                      "{0} bytes at offset {1} do not fit in the {2} of device {3}", place.sizeBytes,
                      place.offsetBytes, total, device));
  }
  return llvm::Error::success();
}

llvm::Error checkMemory(const MemoryPlan &memory, Space space, const Plan &plan) {
  ALLOT_TRY(require(memory.sizeBytes.size() == plan.deviceOrdinals.size() &&
                        llvm::all_of(memory.sizeBytes, [](int64_t size) { return isIndex(size, maxSize); }),
                    "the {0} needs a valid size for each device", space == Space::Store ? "store" : "arena"));
  for (auto [index, buffer] : llvm::enumerate(memory.buffers))
    ALLOT_TRY(within("buffer " + nameOf(BufferId{space, static_cast<int>(index)}),
                     checkBuffer(buffer, memory, space)));
  return llvm::Error::success();
}

llvm::Error checkApart(BufferId a, BufferId b, llvm::ArrayRef<int> devices, const Buffers &buffers) {
  for (int device : devices)
    if (a.space == b.space && overlap(buffers[a].allSlots(device), buffers[b].allSlots(device)))
      return fault(llvm::formatv("buffers {0} and {1} overlap on device {2}", nameOf(a), nameOf(b), device));
  return llvm::Error::success();
}

llvm::Error checkStoreIsDisjoint(const Buffers &buffers) {
  const std::vector<Buffer> &store = buffers.plan.store.buffers;
  for (int device = 0; device < buffers.plan.deviceCount(); ++device) {
    std::vector<std::pair<int64_t, int>> starts;
    for (auto [index, buffer] : llvm::enumerate(store))
      if (buffer.onDevice[device].sizeBytes > 0)
        starts.emplace_back(buffer.onDevice[device].offsetBytes, index);
    llvm::sort(starts);
    for (size_t i = 1; i < starts.size(); ++i)
      ALLOT_TRY(checkApart({Space::Store, starts[i - 1].second}, {Space::Store, starts[i].second}, device,
                           buffers));
  }
  return llvm::Error::success();
}

llvm::Error checkDistributed(const Distributed &tensor, const Buffers &buffers) {
  ALLOT_TRY(buffers.checkExists(tensor.buffer));
  auto axes = llvm::seq(static_cast<int>(tensor.extents.size()));
  ALLOT_TRY(require(llvm::equal(std::multiset<int>(tensor.order.begin(), tensor.order.end()), axes),
                    "its order does not list each axis once"));
  ALLOT_TRY(checkGroup(tensor.group, buffers.plan));
  ALLOT_TRY(checkEnum(tensor.state, Distributed::Tiled + 1, "state"));
  auto isAxisOrNone = [&](int axis) { return axis == -1 || isIndex(axis, tensor.extents.size()); };
  ALLOT_TRY(require(tensor.state != Distributed::Tiled ||
                        (tensor.group.isGrid() && isAxisOrNone(tensor.axis) &&
                         isAxisOrNone(tensor.withinAxis) && tensor.axis != tensor.withinAxis),
                    "tiles need a grid, and a different axis for its rows and its columns"));
  ALLOT_TRY(require(tensor.state != Distributed::Split || isIndex(tensor.axis, tensor.extents.size()),
                    "there is no axis {0} to split", tensor.axis));
  return require(tensor.state != Distributed::Partial ||
                     ((tensor.reduction == ReduceKind::Sum || tensor.reduction == ReduceKind::Max) &&
                      buffers[tensor.buffer].type != ElementType::Bool),
                 "a partial tensor is a sum or a maximum of numbers");
}

llvm::Error checkPieces(const Distributed &bound, const Buffers &buffers) {
  ALLOT_TRY(checkExtents(bound.extents));
  for (int device : bound.group.devices)
    ALLOT_TRY(buffers.checkRange(bound.buffer, device, 0, pieceElementCount(bound, device) - 1));
  return llvm::Error::success();
}

llvm::Error checkSignature(const Signature &signature, llvm::ArrayRef<Distributed> places,
                           llvm::StringSet<> &names, const Buffers &buffers) {
  ALLOT_TRY(require(names.insert(signature.name).second, "the name is used twice"));
  ALLOT_TRY(checkEnum(signature.type, elementTypeCount, "element type"));
  ALLOT_TRY(checkDependsOnBatchAlone(signature.shape));
  for (const Distributed &place : places) {
    ALLOT_TRY(checkDependsOnBatchAlone(place.extents));
    ALLOT_TRY(checkDistributed(place, buffers));
    ALLOT_TRY(buffers.check(place.buffer, signature.type));
    ALLOT_TRY(require(place.state != Distributed::Partial, "cannot be partial"));
  }
  return llvm::Error::success();
}

llvm::Error checkSignatureAt(const Signature &signature, llvm::ArrayRef<Distributed> places,
                             const RunSizes &sizes, const Buffers &buffers) {
  Sizes shape = atBatch(signature.shape, sizes);
  ALLOT_TRY(checkExtents(shape));
  ALLOT_TRY(require(elementCount(shape) <= elementCount(atBatch(signature.shape, buffers.plan.maxBatch)),
                    "is larger than at the largest batch"));
  for (const Distributed &place : places) {
    Distributed bound = atBatch(place, sizes);
    ALLOT_TRY(checkPieces(bound, buffers));
    if (elementCount(bound.extents) != elementCount(shape))
      return fault("has shape " + shapeStr(shape) + ", but is held as " + shapeStr(bound.extents));
  }
  return llvm::Error::success();
}

llvm::Error checkVariable(const Variable &variable, llvm::StringSet<> &names, const Buffers &buffers) {
  const Signature &signature = variable.signature;
  ALLOT_TRY(checkEnum(variable.role, variableRoleCount, "role"));
  ALLOT_TRY(checkSignature(signature, variable.home, names, buffers));
  ALLOT_TRY(require(llvm::all_of(llvm::concat<const Size>(signature.shape, variable.home.extents),
                                 [](const Size &size) { return size.isConstant(); }),
                    "its shape depends on the batch"));
  ALLOT_TRY(checkSignatureAt(signature, variable.home, buffers.plan.maxBatch, buffers));
  int64_t sizeBytes = elementCount(signature.shape) * sizeInBytes(signature.type);
  return require(variable.initial.empty() || std::cmp_equal(variable.initial.size(), sizeBytes),
                 "its initial value has {0} bytes, not {1}", variable.initial.size(), sizeBytes);
}

/// For an input or an output.
llvm::Error checkPort(const Signature &signature, llvm::ArrayRef<Distributed> places,
                      llvm::StringSet<> &names, const Buffers &buffers) {
  ALLOT_TRY(require(!isHalf(signature.type), "only a variable or a temporary can be bf16 or f16"));
  return checkSignature(signature, places, names, buffers);
}

llvm::Error checkInput(const Input &input, llvm::StringSet<> &names, const Buffers &buffers) {
  const Signature &signature = input.signature;
  ALLOT_TRY(checkPort(signature, input.copies, names, buffers));
  ElementType controlType = isIntegerControl(signature.name) ? ElementType::I64 : ElementType::F32;
  ALLOT_TRY(require(input.bounds.empty() || !(isFloat(signature.type) || isControlInput(signature.name)),
                    "only integer data has bounds"));
  return require(!isControlInput(signature.name) ||
                     (signature.type == controlType &&
                      llvm::all_of(signature.shape, [](const Size &extent) { return extent == 1; })),
                 "must be one {0}", nameOf(controlType));
}

llvm::Error checkCheck(const Check &check, const Buffers &buffers) {
  ALLOT_TRY(buffers.check(check.buffer, ElementType::I64));
  ALLOT_TRY(checkDevices(check.devices, buffers.plan));
  for (int device : check.devices)
    ALLOT_TRY(buffers.checkRange(check.buffer, device, 0, 0));
  return llvm::Error::success();
}

llvm::Error checkConversion(const Conversion &conversion, const Conversion &first, const Buffers &buffers) {
  const auto &[from, to] = conversion;
  ALLOT_TRY(within("source", checkDistributed(from, buffers)));
  ALLOT_TRY(within("destination", checkDistributed(to, buffers)));
  ALLOT_TRY(buffers.check(to.buffer, buffers[from.buffer].type));
  ALLOT_TRY(
      require(from.extents == to.extents && from.order == to.order, "its sides differ in extents or order"));
  ALLOT_TRY(require(from.state != Distributed::Tiled && to.state != Distributed::Tiled, "it moves tiles"));
  ALLOT_TRY(require(from.buffer != to.buffer, "its sides share a buffer"));
  ALLOT_TRY(require(to.state != Distributed::Partial || to.reduction == ReduceKind::Sum,
                    "a partial destination must be a sum"));
  return require(from.group.devices == first.from.group.devices &&
                     to.group.devices == first.to.group.devices && from.state == first.from.state &&
                     to.state == first.to.state,
                 "its groups or states differ from those of the first conversion");
}

llvm::Error checkCollective(const Collective &collective, llvm::ArrayRef<int> devices,
                            const Buffers &buffers) {
  ALLOT_TRY(checkEnum(collective.kind, collectiveKindCount, "kind of collective"));
  ALLOT_TRY(require(!collective.conversions.empty(), "has no conversion"));
  const Conversion &first = collective.conversions.front();
  for (auto [index, conversion] : llvm::enumerate(collective.conversions))
    ALLOT_TRY(within("conversion " + llvm::Twine(index), checkConversion(conversion, first, buffers)));
  std::set<int> members(first.from.group.devices.begin(), first.from.group.devices.end());
  members.insert(first.to.group.devices.begin(), first.to.group.devices.end());
  return require(llvm::equal(members, devices), "its devices are not the members of its two groups");
}

/// In order of address, since a packed collective may have thousands of buffers. If any earlier buffer
/// overlaps the next, the one that reaches furthest does.
llvm::Error checkWrittenAreApart(const std::set<BufferId> &touched, const std::set<BufferId> &written,
                                 int device, const Buffers &buffers) {
  auto startOf = [&](BufferId id) { return std::pair(id.space, buffers[id].onDevice[device].offsetBytes); };
  auto endOf = [&](BufferId id) {
    return std::pair(id.space, startOf(id).second + buffers[id].allSlots(device).sizeBytes);
  };
  std::vector<BufferId> ordered(touched.begin(), touched.end());
  llvm::stable_sort(ordered, [&](BufferId a, BufferId b) { return startOf(a) < startOf(b); });
  std::optional<BufferId> furthest, furthestWritten;
  for (BufferId id : ordered) {
    bool isWritten = written.contains(id);
    if (furthestWritten)
      ALLOT_TRY(checkApart(*furthestWritten, id, device, buffers));
    if (furthest && isWritten)
      ALLOT_TRY(checkApart(id, *furthest, device, buffers));
    if (!furthest || endOf(id) > endOf(*furthest))
      furthest = id;
    if (isWritten && (!furthestWritten || endOf(id) > endOf(*furthestWritten)))
      furthestWritten = id;
  }
  return llvm::Error::success();
}

/// What a step writes may overlap neither its other buffers nor the program's inputs.
llvm::Error checkWrites(const Step &step, const Program &program, const Buffers &buffers) {
  std::set<BufferId> touched, written;
  forEachBuffer(step, [&](BufferId id, BufferUse use) {
    touched.insert(id);
    if (use == BufferUse::Write)
      written.insert(id);
  });
  for (int device : step.devices)
    ALLOT_TRY(checkWrittenAreApart(touched, written, device, buffers));
  for (BufferId id : written) {
    for (const Input &input : program.inputs)
      for (const Distributed &copy : input.copies)
        ALLOT_TRY(within("writes over the input '" + llvm::Twine(input.signature.name) + "'",
                         checkApart(id, copy.buffer, step.devices, buffers)));
  }
  return llvm::Error::success();
}

llvm::Error checkStep(Step step, const Program &program, const Buffers &buffers) {
  ALLOT_TRY(checkDevices(step.devices, buffers.plan));
  ALLOT_TRY(require(llvm::is_sorted(step.devices), "its devices are not in ascending order"));
  ALLOT_TRY(require(isIndex(step.scratchBytes, maxSize), "its scratch size is out of range"));
  bool known = true;
  forEachSize(step, [&](const Size &size) { known &= hasKnownSymbols(size, buffers.plan.splits.size()); });
  ALLOT_TRY(require(known, "a size refers to a split that does not exist"));
  ALLOT_TRY(std::visit(
      [&]<class Work>(const Work &work) {
        if constexpr (std::is_same_v<Work, Collective>)
          return checkCollective(work, step.devices, buffers);
        else
          return checkStructure(work, buffers);
      },
      step.work));
  return checkWrites(step, program, buffers);
}

llvm::Error checkCollectiveRanges(const Collective &collective, const Buffers &buffers) {
  for (auto [index, conversion] : llvm::enumerate(collective.conversions))
    for (const Distributed *side : {&conversion.from, &conversion.to})
      ALLOT_TRY(within("conversion " + llvm::Twine(index), checkPieces(*side, buffers)));
  return llvm::Error::success();
}

/// Each member binds a collective for itself, and all must find the same tensors.
llvm::Error checkMembersAgree(const Step &step, const RunSizes &sizes, const Plan &plan) {
  auto isAgreed = [&](const Size &extent) {
    return hasKnownSymbols(extent, 0) || llvm::all_equal(llvm::map_range(step.devices, [&](int device) {
             return extent.evaluate(sizes.on(device, plan.splits));
           }));
  };
  for (const Conversion &conversion : std::get<Collective>(step.work).conversions)
    ALLOT_TRY(require(llvm::all_of(conversion.from.extents, isAgreed), "its extents differ between devices"));
  return llvm::Error::success();
}

llvm::Error checkStepAt(const Step &step, const RunSizes &sizes, const Buffers &buffers) {
  bool same = std::holds_alternative<Collective>(step.work);
  if (same)
    ALLOT_TRY(checkMembersAgree(step, sizes, buffers.plan));
  for (int device : llvm::ArrayRef(step.devices).take_front(same ? 1 : step.devices.size())) {
    Step bound = plan::bind(step, sizes.on(device, buffers.plan.splits));
    ALLOT_TRY(std::visit(
        [&]<class Work>(const Work &work) {
          if constexpr (std::is_same_v<Work, Collective>)
            return checkCollectiveRanges(work, buffers);
          else
            return checkRanges(work, buffers, device);
        },
        bound.work));
  }
  return llvm::Error::success();
}

std::string quoted(llvm::StringRef what, llvm::StringRef name) { return (what + " '" + name + "'").str(); }

llvm::Error checkProgram(const Program &program, const Plan &plan) {
  ALLOT_TRY(checkMemory(program.arena, Space::Arena, plan));
  Buffers buffers{plan, program.arena};
  llvm::StringSet<> inputNames, outputNames;
  for (const Input &input : program.inputs)
    ALLOT_TRY(within(quoted("input", input.signature.name), checkInput(input, inputNames, buffers)));
  for (const Output &output : program.outputs)
    ALLOT_TRY(within(quoted("output", output.signature.name),
                     checkPort(output.signature, output.value, outputNames, buffers)));
  for (auto [index, check] : llvm::enumerate(program.checks))
    ALLOT_TRY(within("check " + llvm::Twine(index), checkCheck(check, buffers)));
  for (auto [index, step] : llvm::enumerate(program.steps))
    ALLOT_TRY(within(describeStep(program, index), checkStep(step, program, buffers)));
  return checkLoops(program, plan);
}

llvm::Error checkProgramAt(const Program &program, const RunSizes &sizes, const Plan &plan) {
  Buffers buffers{plan, program.arena};
  for (const Input &input : program.inputs)
    ALLOT_TRY(within(quoted("input", input.signature.name),
                     checkSignatureAt(input.signature, input.copies, sizes, buffers)));
  for (const Output &output : program.outputs)
    ALLOT_TRY(within(quoted("output", output.signature.name),
                     checkSignatureAt(output.signature, output.value, sizes, buffers)));
  for (auto [index, step] : llvm::enumerate(program.steps))
    ALLOT_TRY(within(describeStep(program, index), checkStepAt(step, sizes, buffers)));
  return llvm::Error::success();
}

llvm::Error checkPlan(const Plan &plan) {
  ALLOT_TRY(require(plan.backend == "cpu" || plan.backend == "cuda", "unknown backend '{0}'", plan.backend));
  ALLOT_TRY(require(!plan.deviceOrdinals.empty() && *llvm::min_element(plan.deviceOrdinals) >= 0,
                    "a plan needs devices, numbered from 0 up"));
  ALLOT_TRY(require(plan.maxBatch >= 1 && plan.maxBatch <= maxSize, "the largest batch, {0}, is out of range",
                    plan.maxBatch));
  ALLOT_TRY(checkEnum(plan.precision, static_cast<int>(Precision::Bf16) + 1, "precision"));
  for (auto [index, split] : llvm::enumerate(plan.splits))
    ALLOT_TRY(within("split " + llvm::Twine(index), checkSplit(split, plan)));
  ALLOT_TRY(checkMemory(plan.store, Space::Store, plan));
  const MemoryPlan noArena;
  Buffers buffers{plan, noArena};
  ALLOT_TRY(checkStoreIsDisjoint(buffers));
  llvm::StringSet<> variableNames, programNames;
  for (const Variable &variable : plan.variables)
    ALLOT_TRY(
        within(quoted("variable", variable.signature.name), checkVariable(variable, variableNames, buffers)));
  for (const Program &program : plan.programs) {
    ALLOT_TRY(
        require(programNames.insert(program.name).second, "two programs are named '{0}'", program.name));
    ALLOT_TRY(within(quoted("program", program.name), checkProgram(program, plan)));
    ALLOT_TRY(verifyAtBatch(plan, program, plan.maxBatch));
  }
  return checkSetup(plan);
}

} // namespace
} // namespace allot::plan::verifier

namespace allot::plan {

llvm::Error verify(const Plan &plan) { return verifier::checkPlan(plan); }

llvm::Error verifyAtBatch(const Plan &plan, const Program &program, const RunSizes &sizes) {
  assert(sizes.batch >= 1 && sizes.batch <= plan.maxBatch);
  auto checkAt = [&](int64_t rows) {
    RunSizes bound = sizes;
    bound.batch = rows;
    return verifier::within("program '" + program.name + "' at batch " + bound.str(),
                            verifier::checkProgramAt(program, bound, plan));
  };
  int64_t first = rowsOfMicroBatch(program, sizes.batch, 0);
  int64_t last = rowsOfMicroBatch(program, sizes.batch, microBatchCount(program, sizes.batch) - 1);
  ALLOT_TRY(checkAt(first));
  return last == first ? llvm::Error::success() : checkAt(last);
}

} // namespace allot::plan
