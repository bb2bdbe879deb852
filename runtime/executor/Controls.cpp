// The members of Session that keep its controls.
#include "ir/support/ProgramName.h"
#include "runtime/executor/Session.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {

Session::Session(const plan::Plan &plan, int64_t seed)
    : nextSeed(seed), nextControls{{learningRateInput.str(), 0}} {
  for (const plan::Program &program : plan.programs)
    for (const plan::Input &input : program.inputs)
      if (const std::string &name = input.signature.name;
          isControlInput(name) && name != stepInput && name != seedInput && !describesMicroBatch(name))
        nextControls[name] = 0;
  for (const plan::Control &control : plan.controls)
    nextControls[control.name] = control.initial;
}

llvm::Error Session::setControl(llvm::StringRef name, double value) {
  auto found = nextControls.find(std::string_view(name));
  if (found == nextControls.end())
    return userError("control '" + name + "'", "the plan has no such control",
                     "choose from: " + llvm::join(llvm::make_first_range(nextControls), ", "));
  if (!std::isfinite(value))
    return userError("control '" + name + "'", llvm::formatv("cannot be {0}", value), "give a finite number");
  found->second = value;
  return llvm::Error::success();
}

void Session::loadControl(llvm::StringRef name, const plan::Program &program, void *bytes) const {
  // Random ops hash the seed, so any large odd stride gives unrelated values.
  constexpr uint64_t seedStride = 0xD1342543DE82EF95;
  uint64_t seed = static_cast<uint64_t>(nextSeed) + (hasBackwardPass(program.name) ? 0 : draws * seedStride);
  auto found = nextControls.find(std::string_view(name));
  Scalar value =
      name == stepInput ? Scalar::fromInteger(ElementType::I64, nextStep)
      : name == seedInput
          ? Scalar::fromInteger(ElementType::I64, static_cast<int64_t>(seed))
          : Scalar::fromReal(isIntegerControl(name) ? ElementType::I64 : ElementType::F32, found->second);
  value.store(static_cast<uint8_t *>(bytes));
}

void Session::advanceControls(const plan::Program &program) {
  if (hasBackwardPass(program.name))
    setStep(nextStep + 1);
  else
    draws += llvm::any_of(program.inputs,
                          [](const plan::Input &input) { return input.signature.name == seedInput; });
  if (programKindOf(program.name) != ProgramName::Train)
    return;
  for (const plan::Input &input : program.inputs)
    if (llvm::StringRef name = input.signature.name;
        name != updatesInput && name.split(':').first == updatesInput)
      ++nextControls.find(std::string_view(name))->second;
  if (auto plain = nextControls.find(std::string_view(updatesInput));
      plain != nextControls.end() && objectiveNameOf(program.name).empty())
    ++plain->second;
}

} // namespace allot
