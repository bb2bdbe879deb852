#include "ir/plan/Description.h"
#include "ir/plan/Length.h"

#include <bit>

namespace allot::plan {
namespace {

/// Enumerations take any byte here: the plan's verifier checks them.
class Decoder {
public:
  explicit Decoder(llvm::ArrayRef<Blob> blocks) : blocks(blocks) {}

  /// Set if something could not be decoded.
  const char *problem = nullptr;

  template <class Items, class Stored> Items list(const flatbuffers::Vector<Stored> *stored) {
    Items items;
    // FlatBuffers' verifier checks the alignment of a vector's length, and not that of its elements.
    if (stored && !stored->empty() &&
        reinterpret_cast<uintptr_t>(stored->Data()) % alignof(std::remove_pointer_t<Stored>) != 0)
      problem = "a list is misaligned";
    else if (stored)
      for (auto item : *stored) {
        if constexpr (std::is_pointer_v<decltype(item)>)
          items.push_back(decode(*item));
        else
          items.push_back(item);
      }
    return items;
  }

  static std::string text(const flatbuffers::String *stored) { return stored ? stored->str() : ""; }

  static std::string decode(const flatbuffers::String &stored) { return stored.str(); }
  BufferId decode(const file::BufferId &id) { return {Space{id.space()}, id.index()}; }
  Allocation decode(const file::Allocation &place) { return {place.offset_bytes(), place.size_bytes()}; }
  Size decode(const file::Symbol &symbol) {
    Size::Symbol::Kind kind{symbol.kind()};
    // The term lists its lengths apart.
    return kind == Size::Symbol::Length ? 1 : Size::of({kind, symbol.split()});
  }

  Size decode(const file::Length &length) {
    std::optional<Size> value;
    LengthRange range{length.least(), length.greatest(), length.divisor()};
    if (length.dividend() && range.step > 0) {
      if (Size dividend = decode(*length.dividend()); dividend.hasOnlyLengths())
        value = divideRoundingDown(dividend, range.step);
    } else if (range.isValid() && !text(length.name()).empty()) {
      value = divideRoundingDown(namedLength(text(length.name()), range), range.step);
    }
    if (!value)
      problem = "a length is malformed";
    return value.value_or(0);
  }

  Size decode(const file::Term &term) {
    Size product = term.coefficient();
    for (const Size &factor : list<Sizes>(term.symbols()))
      product *= factor;
    for (const Size &factor : list<Sizes>(term.lengths()))
      product *= factor;
    return product;
  }

  Size decode(const file::Size &size) {
    Size sum = size.constant();
    for (const Size &term : list<Sizes>(size.terms()))
      sum += term;
    return sum;
  }

  DeviceGroup decode(const file::DeviceGroup &group) {
    return {list<Ints>(group.devices()), list<Ints>(group.weights()), group.columns()};
  }
  Split decode(const file::Split &split) {
    return {split.scale(), split.batch_power(), decode(*split.group()), GridAxis{split.over()}};
  }

  Buffer decode(const file::Buffer &buffer) {
    return {ElementType{buffer.type()}, list<std::vector<Allocation>>(buffer.on_device()),
            buffer.slot_count()};
  }

  MemoryPlan decode(const file::MemoryPlan &memory) {
    return {list<std::vector<Buffer>>(memory.buffers()), list<std::vector<int64_t>>(memory.size_bytes())};
  }

  View decode(const file::View &view) {
    return {decode(*view.buffer()), decode(*view.offset()), list<Sizes>(view.extents()),
            list<Sizes>(view.strides())};
  }

  Distributed decode(const file::Distributed &tensor) {
    return {.buffer = decode(*tensor.buffer()),
            .extents = list<Sizes>(tensor.extents()),
            .order = list<Ints>(tensor.order()),
            .group = decode(*tensor.group()),
            .state = Distributed::State{tensor.state()},
            .axis = tensor.axis(),
            .reduction = ReduceKind{tensor.reduction()},
            .withinAxis = tensor.within_axis()};
  }

  CheckedIndex decode(const file::CheckedIndex &checked) {
    return {
        .index = checked.index(), .extent = decode(*checked.extent()), .stride = decode(*checked.stride())};
  }

  Access decode(const file::Access &access) {
    return {access.operand(),
            {decode(*access.offset()), list<Sizes>(access.strides())},
            list<llvm::SmallVector<CheckedIndex, 0>>(access.checked())};
  }

  Instruction decode(const file::Instruction &instruction) {
    return {.kind = Instruction::Kind{instruction.kind()},
            .type = ElementType{instruction.type()},
            .op = ScalarOp{instruction.op()},
            .reduction = ReduceKind{instruction.reduction()},
            .arguments = list<Ints>(instruction.arguments()),
            .constant = {ElementType{instruction.constant_type()},
                         std::bit_cast<double>(instruction.constant_real_bits()),
                         instruction.constant_integer()},
            .access = instruction.access() ? decode(*instruction.access()) : Access{}};
  }

  Store decode(const file::Store &store) {
    return {decode(*store.access()), store.value(), store.accumulate()};
  }

  Stage decode(const file::Stage &stage) {
    return {list<Ints>(stage.loops()), list<Ints>(stage.reductions()),
            list<std::vector<Store>>(stage.stores())};
  }

  KernelOperand decode(const file::KernelOperand &operand) {
    return {decode(*operand.buffer()), ElementType{operand.type()}};
  }

  Kernel decode(const file::Kernel &kernel) {
    return {list<std::vector<KernelOperand>>(kernel.operands()), list<Sizes>(kernel.loops()),
            kernel.parallel_count(), list<std::vector<Instruction>>(kernel.instructions()),
            list<std::vector<Stage>>(kernel.stages())};
  }

  std::optional<View> decodeIfThere(const file::View *view) {
    return view ? std::optional(decode(*view)) : std::nullopt;
  }

  Epilogue decode(const file::Epilogue &epilogue) {
    return {decodeIfThere(epilogue.bias()), epilogue.relu()};
  }

  Matmul decode(const file::Matmul &call) {
    return {decode(*call.lhs()),
            decode(*call.rhs()),
            decode(*call.result()),
            decode(*call.epilogue()),
            Matmul::Gelu{call.gelu()},
            decodeIfThere(call.pre_activation()),
            decodeIfThere(call.lhs_sums()),
            decodeIfThere(call.rhs_sums())};
  }

  Convolution decode(const file::Convolution &call) {
    using Longs = llvm::SmallVector<int64_t, 3>;
    return {.direction = Convolution::Direction{call.direction()},
            .input = decode(*call.input()),
            .filter = decode(*call.filter()),
            .output = decode(*call.output()),
            .strides = list<Longs>(call.strides()),
            .dilations = list<Longs>(call.dilations()),
            .padBegin = list<Longs>(call.pad_begin()),
            .padEnd = list<Longs>(call.pad_end()),
            .epilogue = decode(*call.epilogue())};
  }

  Call decode(const file::Call &call) {
    return {text(call.function()), list<std::vector<View>>(call.operands()),
            list<std::vector<View>>(call.results()), list<std::vector<double>>(call.settings())};
  }

  Conversion decode(const file::Conversion &conversion) {
    return {decode(*conversion.from()), decode(*conversion.to())};
  }

  Collective decode(const file::Collective &collective) {
    return {CollectiveKind{collective.kind()}, collective.moves_parameters(),
            list<std::vector<Conversion>>(collective.conversions())};
  }

  Step decode(const file::Step &stored) {
    Step step{.label = text(stored.label()),
              .devices = list<Ints>(stored.devices()),
              .scratchBytes = stored.scratch_bytes(),
              .keptBytes = stored.kept_bytes()};
    if (const file::Kernel *kernel = stored.work_as_Kernel())
      step.work = decode(*kernel);
    else if (const file::Matmul *matmul = stored.work_as_Matmul())
      step.work = decode(*matmul);
    else if (const file::Convolution *convolution = stored.work_as_Convolution())
      step.work = decode(*convolution);
    else if (const file::Collective *collective = stored.work_as_Collective())
      step.work = decode(*collective);
    else if (const file::Call *call = stored.work_as_Call())
      step.work = decode(*call);
    else
      problem = "a step is of an unknown kind";
    return step;
  }

  Signature decode(const file::Signature &signature) {
    return {text(signature.name()), ElementType{signature.type()}, list<Sizes>(signature.shape())};
  }

  static Bounds decode(const file::Bounds &bounds) {
    return {bounds.min(),         bounds.max(),           bounds.except(),
            text(bounds.place()), text(bounds.subject()), text(bounds.remedy())};
  }
  static Control decode(const file::Control &control) { return {text(control.name()), control.initial()}; }

  Input decode(const file::Input &input) {
    return {decode(*input.signature()), list<std::vector<Distributed>>(input.copies()),
            list<std::vector<Bounds>>(input.bounds())};
  }
  Output decode(const file::Output &output) { return {decode(*output.signature()), decode(*output.value())}; }

  Variable decode(const file::Variable &stored) {
    Variable variable{decode(*stored.signature()), VariableRole{stored.role()}, decode(*stored.home())};
    variable.aliases = list<std::vector<std::string>>(stored.aliases());
    if (stored.initial() >= std::ssize(blocks))
      problem = "a variable's initial value is missing";
    else if (stored.initial() >= 0)
      variable.initial = blocks[stored.initial()];
    return variable;
  }

  Check decode(const file::Check &check) {
    return {.buffer = decode(*check.buffer()),
            .devices = list<Ints>(check.devices()),
            .place = text(check.place()),
            .subject = text(check.subject()),
            .problem = text(check.problem()),
            .remedy = text(check.remedy())};
  }

  static Section decode(const file::Section &section) {
    return {Section::Kind{section.kind()},
            section.begin(),
            section.end(),
            section.stage(),
            section.chunk(),
            section.tick()};
  }

  Loop decode(const file::Loop &loop) {
    return {list<std::vector<Section>>(loop.sections()), loop.stage_count(), loop.interleave()};
  }

  Program decode(const file::Program &program) {
    return {.name = text(program.name()),
            .inputs = list<std::vector<Input>>(program.inputs()),
            .outputs = list<std::vector<Output>>(program.outputs()),
            .checks = list<std::vector<Check>>(program.checks()),
            .arena = decode(*program.arena()),
            .steps = list<std::vector<Step>>(program.steps()),
            .setupStepCount = program.setup_step_count(),
            .rowsInteractAt = text(program.rows_interact_at()),
            .microBatchRows = program.micro_batch_rows(),
            .loops = list<std::vector<Loop>>(program.loops())};
  }

  using Note = std::pair<std::string, std::string>;
  static Note decode(const file::Note &note) { return {text(note.key()), text(note.value())}; }

  Plan decode(const file::Plan &plan) {
    auto notes = list<std::vector<Note>>(plan.metadata());
    return {.backend = text(plan.backend()),
            .deviceOrdinals = list<std::vector<int>>(plan.device_ordinals()),
            .maxBatch = plan.max_batch(),
            .precision = Precision{plan.precision()},
            .controls = list<std::vector<Control>>(plan.controls()),
            .splits = list<std::vector<Split>>(plan.splits()),
            .store = decode(*plan.store()),
            .variables = list<std::vector<Variable>>(plan.variables()),
            .programs = list<std::vector<Program>>(plan.programs()),
            .report = text(plan.report()),
            .labelSmoothing = plan.label_smoothing(),
            .classWeights = list<std::vector<double>>(plan.class_weights()),
            .metadata = {notes.begin(), notes.end()}};
  }

private:
  using Ints = llvm::SmallVector<int>;

  llvm::ArrayRef<Blob> blocks;
};

} // namespace

llvm::Expected<Plan> decode(const file::Plan &description, llvm::ArrayRef<Blob> blocks) {
  Decoder decoder(blocks);
  Plan plan = decoder.decode(description);
  if (decoder.problem)
    return userError("", decoder.problem, "");
  if (description.learning_rate() != 0)
    plan.controls.push_back({learningRateInput.str(), description.learning_rate()});
  return plan;
}

} // namespace allot::plan
