#include "ir/plan/Printer.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Format.h>

#include <array>

namespace allot::plan {
namespace {

template <class Numbers> std::string joined(const Numbers &numbers, const char *prefix = "") {
  return llvm::join(llvm::map_range(numbers, [&](auto number) { return prefix + std::to_string(number); }),
                    ",");
}

llvm::StringRef kindOf(const Kernel & /*kernel*/) { return "kernel"; }
llvm::StringRef kindOf(const Matmul & /*call*/) { return "matmul"; }
llvm::StringRef kindOf(const Convolution & /*call*/) { return "convolution"; }
llvm::StringRef kindOf(const Call &call) { return call.function; }
llvm::StringRef kindOf(const Collective &collective) {
  return static_cast<int>(collective.kind) < collectiveKindCount ? nameOf(collective.kind) : "collective";
}
llvm::StringRef kindOf(const Step &step) {
  return std::visit([](const auto &work) { return kindOf(work); }, step.work);
}

class Printer {
public:
  explicit Printer(llvm::raw_ostream &out) : out(out) {}

  void print(const Plan &plan) {
    out << "plan " << plan.backend << " devices=" << joined(plan.deviceOrdinals)
        << " max_batch=" << plan.maxBatch << " " << nameOf(plan.precision) << "\n";
    for (auto [index, split] : llvm::enumerate(plan.splits))
      out << "split " << index << ": " << split.scale << "*B^" << split.batchPower << " over "
          << split.group.str() << (split.group.isGrid() ? " " : "") << nameOf(split.over) << "\n";
    print(plan.store, Space::Store);
    static constexpr std::array<const char *, variableRoleCount> roles = {"parameter", "statistic", "buffer",
                                                                          "optimizer_state", "constant"};
    for (const Variable &variable : plan.variables)
      print(roles[static_cast<size_t>(variable.role)], variable.signature, variable.home);
    for (const Program &program : plan.programs)
      print(program);
  }

private:
  void print(const MemoryPlan &memory, Space space) {
    out << (space == Space::Store ? "store" : "arena") << " bytes=" << joined(memory.sizeBytes) << "\n";
    for (auto [index, buffer] : llvm::enumerate(memory.buffers)) {
      out << "  " << nameOf(BufferId{space, static_cast<int>(index)}) << ": " << nameOf(buffer.type);
      for (auto [device, place] : llvm::enumerate(buffer.onDevice))
        if (place.sizeBytes != 0)
          out << " d" << device << "@" << place.offsetBytes << "+" << place.sizeBytes;
      out << "\n";
    }
  }

  void print(const char *what, const Signature &signature, llvm::ArrayRef<Distributed> places) {
    out << what << " \"";
    out.write_escaped(signature.name) << "\": " << nameOf(signature.type) << shapeStr(signature.shape);
    for (const Distributed &place : places) {
      out << " in ";
      print(place);
    }
    out << "\n";
  }

  void print(const Distributed &tensor) {
    out << nameOf(tensor.buffer) << shapeStr(tensor.extents);
    if (!llvm::is_sorted(tensor.order))
      out << " order=" << joined(tensor.order);
    if (tensor.state == Distributed::Split)
      out << " split(" << tensor.axis << ")";
    else if (tensor.state == Distributed::Tiled)
      out << " tiled(" << tensor.axis << "," << tensor.withinAxis << ")";
    else if (tensor.state == Distributed::Partial)
      out << " partial(" << nameOf(tensor.reduction) << ")";
    out << " " << tensor.group.str();
  }

  void print(const Program &program) {
    out << "\nprogram " << program.name << "\n";
    print(program.arena, Space::Arena);
    for (auto [index, buffer] : llvm::enumerate(program.arena.buffers))
      if (buffer.slotCount > 1)
        out << "slots " << nameOf(BufferId{Space::Arena, static_cast<int>(index)}) << " " << buffer.slotCount
            << "\n";
    for (const Loop &loop : program.loops) {
      out << "loop rows=" << program.microBatchRows << " stages=" << loop.stageCount
          << " interleave=" << loop.interleave << "\n";
      static constexpr std::array<const char *, 4> kinds = {"forward", "backward", "both", "send"};
      for (const Section &section : loop.sections)
        out << "  " << kinds.at(section.kind) << " steps=" << section.begin << ".." << section.end
            << " stage=" << section.stage << " chunk=" << section.chunk << " tick=" << section.tick << "\n";
    }
    for (const Input &input : program.inputs)
      print("input", input.signature, input.copies);
    for (const Output &output : program.outputs)
      print("output", output.signature, output.value);
    for (const Check &check : program.checks) {
      out << "check " << nameOf(check.buffer) << " {" << joined(check.devices) << "} \"";
      out.write_escaped(check.subject) << "\"\n";
    }
    for (auto [index, step] : llvm::enumerate(program.steps)) {
      out << "step " << index << ": " << kindOf(step) << " {" << joined(step.devices) << "} \"";
      out.write_escaped(step.label) << "\"";
      if (step.scratchBytes != 0)
        out << " scratch=" << step.scratchBytes;
      if (step.keptBytes != 0)
        out << " kept=" << step.keptBytes;
      if (std::cmp_less(index, program.setupStepCount))
        out << " setup";
      std::visit([this](const auto &work) { this->print(work); }, step.work);
    }
  }

  void print(const char *name, const View &view) {
    out << "  " << name << " " << nameOf(view.buffer) << shapeStr(view.extents)
        << " strides=" << shapeStr(view.strides);
    if (view.offset != 0)
      out << " offset=" << view.offset.str();
    out << "\n";
  }

  void print(const Epilogue &epilogue) {
    if (epilogue.bias)
      print("bias", *epilogue.bias);
    if (epilogue.relu)
      out << "  relu\n";
  }

  void print(const Matmul &call) {
    out << "\n";
    print("lhs", call.lhs);
    print("rhs", call.rhs);
    print("result", call.result);
    print(call.epilogue);
    if (call.gelu != Matmul::None)
      out << (call.gelu == Matmul::Apply ? "  gelu\n" : "  gelu_gradient\n");
    for (auto [name, view] : {std::pair("pre_activation", &call.preActivation),
                              {"lhs_sums", &call.lhsSums},
                              {"rhs_sums", &call.rhsSums}})
      if (*view)
        print(name, **view);
  }

  void print(const Convolution &call) {
    static constexpr std::array<const char *, 3> directions = {"forward", "backward_data", "backward_filter"};
    out << " " << directions[call.direction] << " strides=" << joined(call.strides)
        << " dilations=" << joined(call.dilations) << " pad=" << joined(call.padBegin) << "/"
        << joined(call.padEnd) << "\n";
    print("input", call.input);
    print("filter", call.filter);
    print("output", call.output);
    print(call.epilogue);
  }

  void print(const Call &call) {
    for (double setting : call.settings)
      out << " " << llvm::format("%.9g", setting);
    out << "\n";
    for (const View &operand : call.operands)
      print("operand", operand);
    for (const View &result : call.results)
      print("result", result);
  }

  void print(const Collective &collective) {
    out << (collective.movesParameters ? " parameters\n" : "\n");
    for (const Conversion &conversion : collective.conversions) {
      out << "  ";
      print(conversion.from);
      out << " -> ";
      print(conversion.to);
      out << "\n";
    }
  }

  static std::string factor(const Size &size) {
    if (size == 1)
      return "";
    return size.isConstant() ? size.str() + "*" : "(" + size.str() + ")*";
  }

  static std::string addressStr(const Access &access) {
    std::vector<std::string> terms;
    if (access.affine.offset != 0)
      terms.push_back(access.affine.offset.str());
    for (auto [loop, stride] : llvm::enumerate(access.affine.strides))
      if (stride != 0)
        terms.push_back(factor(stride) + "i" + std::to_string(loop));
    for (const CheckedIndex &checked : access.checked)
      terms.push_back(factor(checked.stride) + "(%" + std::to_string(checked.index) + "<" +
                      checked.extent.str() + ")");
    return terms.empty() ? "0" : llvm::join(terms, " + ");
  }

  void print(const Kernel &kernel, const Access &access) {
    bool known = access.operand >= 0 && std::cmp_less(access.operand, kernel.operands.size());
    out << (known ? nameOf(kernel.operands[access.operand].buffer) : "?") << "[" << addressStr(access) << "]";
  }

  void print(const Kernel &kernel, const Instruction &instruction) {
    switch (instruction.kind) {
    case Instruction::Constant:
      if (isFloat(instruction.type))
        out << llvm::format("%.9g", instruction.constant.real);
      else
        out << instruction.constant.integer;
      break;
    case Instruction::Index:
      out << "index " << addressStr(instruction.access);
      break;
    case Instruction::Load:
      out << "load ";
      print(kernel, instruction.access);
      break;
    case Instruction::Apply:
      out << nameOf(instruction.op) << " " << joined(instruction.arguments, "%");
      break;
    case Instruction::Reduce:
      out << "reduce " << nameOf(instruction.reduction) << " " << joined(instruction.arguments, "%");
      break;
    }
  }

  void print(const Kernel &kernel) {
    out << " loops=" << shapeStr(kernel.loops) << " parallel=" << kernel.parallelCount << "\n";
    for (auto [index, instruction] : llvm::enumerate(kernel.instructions)) {
      out << "  %" << index << ": " << nameOf(instruction.type) << " = ";
      print(kernel, instruction);
      out << "\n";
    }
    for (const Stage &stage : kernel.stages) {
      out << "  stage (" << joined(stage.loops, "i") << ")";
      if (!stage.reductions.empty())
        out << " reduces " << joined(stage.reductions, "%");
      out << "\n";
      for (const Store &store : stage.stores) {
        out << "    ";
        print(kernel, store.access);
        out << (store.accumulate ? " += %" : " = %") << store.value << "\n";
      }
    }
  }

  llvm::raw_ostream &out;
};

} // namespace

void print(const Plan &plan, llvm::raw_ostream &out) { Printer(out).print(plan); }

std::string nameOf(BufferId buffer) {
  return (buffer.space == Space::Store ? "s" : "a") + std::to_string(buffer.index);
}

std::string shapeStr(llvm::ArrayRef<Size> sizes) {
  return "[" + llvm::join(llvm::map_range(sizes, [](const Size &size) { return size.str(); }), ",") + "]";
}

std::string describeStep(const Program &program, size_t index) {
  const Step &step = program.steps[index];
  return "step " + std::to_string(index) + " (" + kindOf(step).str() + " '" + step.label + "')";
}

} // namespace allot::plan
