#include "ir/plan/Description.h"
#include "ir/plan/Length.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>
#include <map>

namespace allot::plan {
namespace {

using flatbuffers::Offset;

template <class Enum> uint8_t byteOf(Enum value) { return static_cast<uint8_t>(value); }
file::BufferId encodeId(BufferId id) { return {byteOf(id.space), id.index}; }

/// C++ leaves the order of a call's arguments open, so each table's parts are made in statements before it.
class Encoder {
public:
  Encoder(flatbuffers::FlatBufferBuilder &builder, std::vector<Blob> &blocks)
      : builder(builder), blocks(blocks) {}

  /// Null for an empty list, which reads back the same.
  template <class Items> auto list(const Items &items) {
    using Encoded = decltype(encode(*items.begin()));
    std::vector<Encoded> encoded;
    for (const auto &item : items)
      encoded.push_back(encode(item));
    if constexpr (llvm::is_one_of<Encoded, file::Allocation, file::Symbol>::value)
      return encoded.empty() ? 0 : builder.CreateVectorOfStructs(encoded);
    else
      return encoded.empty() ? 0 : builder.CreateVector(encoded);
  }

  int encode(int value) { return value; }
  int64_t encode(int64_t value) { return value; }
  Offset<flatbuffers::String> encode(const std::string &text) { return builder.CreateSharedString(text); }
  file::Allocation encode(Allocation place) { return {place.offsetBytes, place.sizeBytes}; }
  file::Symbol encode(Size::Symbol symbol) { return {byteOf(symbol.kind), symbol.split}; }

  Offset<file::Length> encode(const Length *length) {
    if (!length->isNamed())
      return file::CreateLength(builder, 0, 0, 0, length->divisor, encode(length->dividend));
    LengthRange range = length->range();
    return file::CreateLength(builder, encode(length->name), range.least, range.greatest, range.step);
  }

  Offset<file::Term> encode(const Size::Term &term) {
    std::vector<const Length *> lengths;
    for (Size::Symbol symbol : term.symbols)
      if (symbol.length)
        lengths.push_back(symbol.length);
    auto symbols = list(term.symbols);
    return file::CreateTerm(builder, term.coefficient, symbols, list(lengths));
  }

  /// A plan has few distinct sizes, and each is stored once.
  Offset<file::Size> encode(const Size &size) {
    auto [entry, isNew] = sizes.try_emplace(size.key());
    if (isNew)
      entry->second = file::CreateSize(builder, size.constant(), list(size.terms()));
    return entry->second;
  }

  Offset<file::DeviceGroup> encode(const DeviceGroup &group) {
    auto devices = list(group.devices);
    return file::CreateDeviceGroup(builder, devices, list(group.weights), group.columns);
  }

  Offset<file::Split> encode(const Split &split) {
    return file::CreateSplit(builder, split.scale, split.batchPower, encode(split.group), byteOf(split.over));
  }

  Offset<file::Buffer> encode(const Buffer &buffer) {
    return file::CreateBuffer(builder, byteOf(buffer.type), list(buffer.onDevice), buffer.slotCount);
  }

  Offset<file::MemoryPlan> encode(const MemoryPlan &memory) {
    auto buffers = list(memory.buffers);
    return file::CreateMemoryPlan(builder, buffers, list(memory.sizeBytes));
  }

  Offset<file::View> encode(const View &view) {
    file::BufferId buffer = encodeId(view.buffer);
    auto offset = encode(view.offset);
    auto extents = list(view.extents), strides = list(view.strides);
    return file::CreateView(builder, &buffer, offset, extents, strides);
  }

  Offset<file::Distributed> encode(const Distributed &tensor) {
    file::BufferId buffer = encodeId(tensor.buffer);
    auto extents = list(tensor.extents);
    auto order = list(tensor.order);
    return file::CreateDistributed(builder, &buffer, extents, order, encode(tensor.group),
                                   byteOf(tensor.state), tensor.axis, byteOf(tensor.reduction),
                                   tensor.withinAxis);
  }

  Offset<file::CheckedIndex> encode(const CheckedIndex &checked) {
    auto extent = encode(checked.extent), stride = encode(checked.stride);
    return file::CreateCheckedIndex(builder, checked.index, extent, stride);
  }

  Offset<file::Access> encode(const Access &access) {
    auto offset = encode(access.affine.offset);
    auto strides = list(access.affine.strides);
    return file::CreateAccess(builder, access.operand, offset, strides, list(access.checked));
  }

  Offset<file::Instruction> encode(const Instruction &instruction) {
    auto arguments = list(instruction.arguments);
    bool hasAccess = instruction.kind == Instruction::Index || instruction.kind == Instruction::Load;
    return file::CreateInstruction(builder, byteOf(instruction.kind), byteOf(instruction.type),
                                   byteOf(instruction.op), byteOf(instruction.reduction), arguments,
                                   byteOf(instruction.constant.type),
                                   std::bit_cast<uint64_t>(instruction.constant.real),
                                   instruction.constant.integer, hasAccess ? encode(instruction.access) : 0);
  }

  Offset<file::Store> encode(const Store &store) {
    return file::CreateStore(builder, encode(store.access), store.value, store.accumulate);
  }

  Offset<file::Stage> encode(const Stage &stage) {
    auto loops = list(stage.loops), reductions = list(stage.reductions);
    return file::CreateStage(builder, loops, reductions, list(stage.stores));
  }

  Offset<file::KernelOperand> encode(const KernelOperand &operand) {
    file::BufferId buffer = encodeId(operand.buffer);
    return file::CreateKernelOperand(builder, &buffer, byteOf(operand.type));
  }

  Offset<file::Kernel> encode(const Kernel &kernel) {
    auto operands = list(kernel.operands);
    auto loops = list(kernel.loops);
    auto instructions = list(kernel.instructions);
    return file::CreateKernel(builder, operands, loops, kernel.parallelCount, instructions,
                              list(kernel.stages));
  }

  Offset<file::View> encode(const std::optional<View> &view) { return view ? encode(*view) : 0; }

  Offset<file::Epilogue> encode(const Epilogue &epilogue) {
    return file::CreateEpilogue(builder, encode(epilogue.bias), epilogue.relu);
  }

  Offset<file::Matmul> encode(const Matmul &call) {
    auto lhs = encode(call.lhs), rhs = encode(call.rhs), result = encode(call.result);
    auto preActivation = encode(call.preActivation), lhsSums = encode(call.lhsSums),
         rhsSums = encode(call.rhsSums);
    return file::CreateMatmul(builder, lhs, rhs, result, encode(call.epilogue), byteOf(call.gelu),
                              preActivation, lhsSums, rhsSums);
  }

  Offset<file::Convolution> encode(const Convolution &call) {
    auto input = encode(call.input), filter = encode(call.filter), output = encode(call.output);
    auto strides = list(call.strides), dilations = list(call.dilations), padBegin = list(call.padBegin),
         padEnd = list(call.padEnd);
    return file::CreateConvolution(builder, byteOf(call.direction), input, filter, output, strides, dilations,
                                   padBegin, padEnd, encode(call.epilogue));
  }

  Offset<file::Call> encode(const Call &call) {
    auto function = encode(call.function);
    auto operands = list(call.operands), results = list(call.results);
    return file::CreateCall(builder, function, operands, results, builder.CreateVector(call.settings));
  }

  Offset<file::Conversion> encode(const Conversion &conversion) {
    auto from = encode(conversion.from), to = encode(conversion.to);
    return file::CreateConversion(builder, from, to);
  }

  Offset<file::Collective> encode(const Collective &collective) {
    return file::CreateCollective(builder, byteOf(collective.kind), collective.movesParameters,
                                  list(collective.conversions));
  }

  template <class Table> Offset<file::Step> encode(const Step &step, Offset<Table> work) {
    auto label = encode(step.label);
    return file::CreateStep(builder, label, list(step.devices), file::WorkTraits<Table>::enum_value,
                            work.Union(), step.scratchBytes, step.keptBytes);
  }

  Offset<file::Step> encode(const Step &step) {
    return std::visit([&](const auto &work) { return encode(step, encode(work)); }, step.work);
  }

  Offset<file::Signature> encode(const Signature &signature) {
    auto name = encode(signature.name);
    return file::CreateSignature(builder, name, byteOf(signature.type), list(signature.shape));
  }

  Offset<file::Bounds> encode(const Bounds &bounds) {
    auto place = encode(bounds.place), subject = encode(bounds.subject), remedy = encode(bounds.remedy);
    return file::CreateBounds(builder, bounds.min, bounds.max, bounds.except, place, subject, remedy);
  }

  Offset<file::Control> encode(const Control &control) {
    return file::CreateControl(builder, encode(control.name), control.initial);
  }

  Offset<file::Note> encode(const std::pair<const std::string, std::string> &note) {
    auto key = encode(note.first), value = encode(note.second);
    return file::CreateNote(builder, key, value);
  }

  Offset<file::Input> encode(const Input &input) {
    auto signature = encode(input.signature);
    auto bounds = list(input.bounds);
    return file::CreateInput(builder, signature, list(input.copies), bounds);
  }

  Offset<file::Output> encode(const Output &output) {
    auto signature = encode(output.signature);
    return file::CreateOutput(builder, signature, encode(output.value));
  }

  Offset<file::Variable> encode(const Variable &variable) {
    int initial = variable.initial.empty() ? -1 : static_cast<int>(blocks.size());
    if (initial >= 0)
      blocks.push_back(variable.initial);
    auto signature = encode(variable.signature);
    auto aliases = builder.CreateVectorOfStrings(variable.aliases);
    return file::CreateVariable(builder, signature, byteOf(variable.role), encode(variable.home), initial,
                                aliases);
  }

  Offset<file::Check> encode(const Check &check) {
    file::BufferId buffer = encodeId(check.buffer);
    auto place = encode(check.place), subject = encode(check.subject), problem = encode(check.problem),
         remedy = encode(check.remedy);
    return file::CreateCheck(builder, &buffer, list(check.devices), place, subject, problem, remedy);
  }

  Offset<file::Section> encode(const Section &section) {
    return file::CreateSection(builder, byteOf(section.kind), section.begin, section.end, section.stage,
                               section.chunk, section.tick);
  }

  Offset<file::Loop> encode(const Loop &loop) {
    return file::CreateLoop(builder, list(loop.sections), loop.stageCount, loop.interleave);
  }

  Offset<file::Program> encode(const Program &program) {
    auto name = encode(program.name);
    auto inputs = list(program.inputs);
    auto outputs = list(program.outputs);
    auto checks = list(program.checks);
    auto arena = encode(program.arena);
    auto rowsInteractAt = encode(program.rowsInteractAt);
    auto loops = list(program.loops);
    return file::CreateProgram(builder, name, inputs, outputs, checks, arena, list(program.steps),
                               program.setupStepCount, rowsInteractAt, program.microBatchRows, loops);
  }

  Offset<file::Plan> encode(const Plan &plan) {
    auto backend = encode(plan.backend), report = encode(plan.report);
    auto ordinals = list(plan.deviceOrdinals);
    auto splits = list(plan.splits);
    auto store = encode(plan.store);
    auto variables = list(plan.variables);
    auto controls = list(plan.controls);
    auto classWeights = builder.CreateVector(plan.classWeights);
    auto metadata = list(plan.metadata);
    return file::CreatePlan(builder, backend, ordinals, plan.maxBatch, byteOf(plan.precision),
                            /*learning_rate=*/0, splits, store, variables, list(plan.programs), report,
                            controls, plan.labelSmoothing, classWeights, metadata);
  }

private:
  flatbuffers::FlatBufferBuilder &builder;
  std::vector<Blob> &blocks;
  std::map<std::string, Offset<file::Size>> sizes;
};

} // namespace

Offset<file::Plan> encode(const Plan &plan, flatbuffers::FlatBufferBuilder &builder,
                          std::vector<Blob> &blocks) {
  return Encoder(builder, blocks).encode(plan);
}

} // namespace allot::plan
