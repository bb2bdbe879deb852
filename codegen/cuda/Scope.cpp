#include "codegen/cuda/Scope.h"

#include "codegen/cuda/Syntax.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::cuda {
namespace {

using plan::Instruction;

constexpr std::array members = {'x', 'y', 'z', 'w'};

/// One access moves at most 16 bytes. A built-in vector has at most four members, so eight elements of two
/// bytes travel in pairs, as an `int4`.
int elementsPerAccess(ElementType type, int width) {
  return std::min(width, sizeInBytes(type) == 1 ? 4 : static_cast<int>(16 / sizeInBytes(type)));
}

std::string accessType(ElementType type, int count) { return count == 8 ? "int4" : vectorType(type, count); }

std::string elementOf(const std::string &vector, ElementType type, int count, int element) {
  if (count == 8)
    return text("{0}({1}.{2})", element % 2 == 0 ? "lowHalf" : "highHalf", vector, members[element / 2]);
  return text(type == ElementType::Bool ? "({0}.{1} != 0)" : "{0}.{1}", vector, members[element]);
}

std::string guarded(const std::string &condition, const std::string &statement) {
  return condition.empty() ? statement : text("if ({0}) {1}", condition, statement);
}

} // namespace

void Scope::defineLoop(int loop, const std::string &value) {
  out.line("const {0} i{1} = {2};", isWide ? "i64" : "int", loop, value);
}

void Scope::enter(const Walk &walk, const std::string &counter) {
  if (walk.width > 1)
    vector = walk;
  if (walk.rowStart) {
    defineLoop(walk.loops[0], text("head + {0} * {1}", counter, walk.width));
    return;
  }
  for (auto [place, loop] : llvm::enumerate(walk.loops)) {
    int scale = loop == walk.loops.back() ? walk.width : 1;
    std::string period = out.number(stepsOf(walk, analysis.kernel, place + 1));
    std::string position = period != "1" ? text("{0} / {1}", counter, period) : counter;
    if (place > 0)
      position += " % " + out.number(stepsOf({{loop}, scale}, analysis.kernel));
    defineLoop(loop, scale > 1 ? text("{0} * {1}", position, scale) : position);
  }
}

void Scope::addTerm(std::string &sum, const std::string &variable, const plan::Size &factor) const {
  if (factor == 0)
    return;
  bool subtracts = factor.isConstant() && factor.value() < 0;
  sum += sum.empty() ? (subtracts ? "-" : "") : (subtracts ? " - " : " + ");
  std::string magnitude = number(subtracts ? factor * -1 : factor);
  if (variable.empty())
    sum += magnitude;
  else
    sum += magnitude == "1" ? variable : text("{0} * {1}", variable, magnitude);
}

std::string Scope::sum(const plan::Affine &affine, int element) const {
  std::string result;
  plan::Size step = element > 0 ? affine.strides[vectorLoop()] : 0;
  if (affine.offset.isConstant() && step.isConstant()) {
    addTerm(result, "", affine.offset + (step * element));
  } else {
    addTerm(result, "", affine.offset);
    addTerm(result, text(isWide ? "{0}LL" : "{0}", element), step);
  }
  for (auto [loop, stride] : llvm::enumerate(affine.strides))
    addTerm(result, text("i{0}", loop), stride);
  return result;
}

std::string Scope::condition(const plan::Access &access, int element) {
  llvm::SmallVector<std::string, 2> checks;
  for (const plan::CheckedIndex &checked : access.checked) {
    plan::ValueRange range = analysis.rangeOf(checked.index);
    plan::ValueRange extent = analysis.kernel.rangeOf(checked.extent);
    if (range.lowest < 0 || range.highest >= extent.lowest) {
      std::string index = value(checked.index, element);
      checks.push_back(text("({0}){1} < {2}", isNarrow(range) && extent.highest <= INT32_MAX ? "u32" : "u64",
                            index, number(checked.extent)));
    }
  }
  return llvm::join(checks, " && ");
}

std::string Scope::offset(const plan::Access &access, int element) {
  std::string result = sum(access.affine, element);
  for (const plan::CheckedIndex &checked : access.checked) {
    const char *cast =
        isWide == isNarrow(analysis.rangeOf(checked.index)) ? (isWide ? "(i64)" : "(int)") : "";
    addTerm(result, cast + value(checked.index, element), checked.extent == 1 ? 0 : checked.stride);
  }
  return result.empty() ? "0" : result;
}

bool Scope::isVector(const plan::Access &access) const {
  return width() > 1 && cuda::isVector(analysis, access, vector);
}

std::string Scope::expression(int id, int element) {
  const Instruction &instruction = analysis.kernel.instructions[id];
  const plan::Access &access = instruction.access;
  if (instruction.kind == Instruction::Load) {
    std::string checks = condition(access, element);
    std::string loaded = text("p{0}[{1}]", access.operand, offset(access, element));
    return checks.empty() ? loaded : text("{0} ? {1} : 0", checks, loaded);
  }
  if (instruction.kind == Instruction::Apply) {
    Names arguments;
    for (int argument : instruction.arguments)
      arguments.push_back(value(argument, element));
    return applied(analysis, id, arguments);
  }
  assert(instruction.kind == Instruction::Index && "the writer of a stage defines its reductions");
  if (isNarrow(analysis.rangeOf(id)))
    return sum(access.affine, element);
  auto wrapped = [&](const plan::Size &size) {
    return size.isConstant() ? text("{0}ULL", static_cast<uint64_t>(size.value())) : "(u64)" + number(size);
  };
  std::string wrapping = wrapped(access.affine.offset);
  if (element > 0)
    wrapping += text(" + {0} * {1}", element, wrapped(access.affine.strides[vectorLoop()]));
  for (auto [loop, stride] : llvm::enumerate(access.affine.strides))
    if (stride != 0)
      wrapping += text(" + i{0} * {1}", loop, wrapped(stride));
  return wrapping;
}

void Scope::loadVector(int id) {
  const Instruction &load = analysis.kernel.instructions[id];
  int count = elementsPerAccess(load.type, width());
  std::string type = accessType(load.type, count);
  std::string checks = condition(load.access);
  for (int first = 0; first < width(); first += count) {
    std::string name = first == 0 ? text("v{0}", id) : text("v{0}_{1}", id, first);
    std::string loaded =
        text("*(const {0} *)&p{1}[{2}]", type, load.access.operand, offset(load.access, first));
    if (checks.empty()) {
      out.line("const {0} {1} = {2};", type, name, loaded);
    } else {
      out.line("{0} {1} = {{};", type, name);
      out.line("if ({0}) {1} = {2};", checks, name, loaded);
    }
    for (int member = 0; member < count; ++member)
      names[id].push_back(elementOf(name, load.type, count, member));
  }
}

void Scope::evaluate(int id) {
  const Instruction &instruction = analysis.kernel.instructions[id];
  if (instruction.kind == Instruction::Constant) {
    names[id] = {literal(instruction.constant)};
  } else if (instruction.kind == Instruction::Load && isVector(instruction.access)) {
    loadVector(id);
  } else {
    int count = varies(analysis.loopsOf(id)) ? width() : 1;
    Names variables;
    for (int element = 0; element < count; ++element) {
      variables.push_back(count == 1 ? text("v{0}", id) : text("v{0}_{1}", id, element));
      out.line("const {0} {1} = {2};", valueType(analysis, id), variables.back(), expression(id, element));
    }
    names[id] = std::move(variables);
  }
}

std::string Scope::value(int id, int element) {
  if (names[id].empty())
    evaluate(id);
  return names[id][names[id].size() == 1 ? 0 : element];
}

void Scope::hoist(const llvm::BitVector &needed, const LoopSet &loops) {
  for (unsigned id : needed.set_bits())
    if (!analysis.loopsOf(static_cast<int>(id)).anyCommon(loops))
      value(static_cast<int>(id));
}

void Scope::load(const llvm::BitVector &needed) {
  for (unsigned id : needed.set_bits())
    if (analysis.kernel.instructions[id].kind == Instruction::Load)
      value(static_cast<int>(id));
}

void Scope::store(const plan::Store &store) {
  Names values;
  for (int element = 0; element < width(); ++element)
    values.push_back(value(store.value, element));
  if (isVector(store.access)) {
    std::string checks = condition(store.access);
    storeAt(store, offset(store.access), values, checks);
    return;
  }
  for (int element = 0; element < width(); ++element) {
    std::string checks = condition(store.access, element);
    storeAt(store, offset(store.access, element), {values[element]}, checks);
  }
}

void Scope::storeAt(const plan::Store &store, const std::string &offset, const Names &values,
                    const std::string &condition) {
  int operand = store.access.operand;
  if (values.size() == 1) {
    out.line("{0};", guarded(condition, text("p{0}[{1}] {2} {3}", operand, offset,
                                             store.accumulate ? "+=" : "=", values[0])));
    return;
  }
  ElementType type = analysis.kernel.operands[operand].type;
  int count = elementsPerAccess(type, static_cast<int>(values.size()));
  std::string moved = accessType(type, count);
  for (int first = 0; first < std::ssize(values); first += count) {
    std::string target =
        text("*({0} *)&p{1}[{2}]", moved, operand, first == 0 ? offset : text("{0} + {1}", offset, first));
    Names parts;
    for (int member = 0; member < std::min(count, 4); ++member)
      if (count == 8)
        parts.push_back(
            text("paired({0}, {1})", values[first + (2 * member)], values[first + (2 * member) + 1]));
      else
        parts.push_back((store.accumulate ? text("old.{0} + ", members[member]) : "") +
                        values[first + member]);
    std::string statement = text("{0} = {1}{{{2}};", target, moved, llvm::join(parts, ", "));
    if (store.accumulate)
      statement = text("{{ const {0} old = {1}; {2} }", moved, target, statement);
    out.line("{0}", guarded(condition, statement));
  }
}

} // namespace allot::cuda
