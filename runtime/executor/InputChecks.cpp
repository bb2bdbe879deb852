#include "runtime/executor/InputChecks.h"

#include "ir/plan/Length.h"
#include "ir/plan/SizeSolver.h"
#include "ir/support/ProgramName.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot::runtime {

using Symbol = plan::Size::Symbol;

/// Such as "f32[batch,10]".
static std::string signatureStr(const plan::Signature &signature) {
  auto extentStr = [](const plan::Size &extent) { return plan::formulaOf(extent, "batch"); };
  return nameOf(signature.type).str() + "[" + llvm::join(llvm::map_range(signature.shape, extentStr), ",") +
         "]";
}

static llvm::Error missingInput(const plan::Program &program, const plan::Signature &signature,
                                const TensorMap &inputs) {
  std::string given =
      inputs.empty() ? "none" : "'" + llvm::join(llvm::make_first_range(inputs), "', '") + "'";
  return userError("input '" + signature.name + "'",
                   "the program '" + program.name + "' needs this tensor, and was given " + given,
                   "add a tensor of that name, of type " + signatureStr(signature));
}

static plan::SizeSolver solveFor(const plan::Program &program, const TensorMap &inputs, int64_t maxBatch) {
  auto shapeOf = [&](const std::string &name) {
    auto found = inputs.find(name);
    return found == inputs.end() ? llvm::ArrayRef<int64_t>() : llvm::ArrayRef(found->second.shape);
  };
  return {program, shapeOf, maxBatch};
}

static bool hasShape(const HostTensor &tensor, const plan::Signature &signature,
                     const plan::RunSizes &sizes) {
  return llvm::equal(signature.shape, tensor.shape, [&](const plan::Size &symbolic, int64_t extent) {
    return symbolic.evaluate(sizes.on()) == extent;
  });
}

/// What is missing, or of another type or batch, is left for `deriveSizes` to report.
static bool takesShapes(const plan::Program &program, const TensorMap &inputs) {
  static const plan::Size batch = plan::Size::of({Symbol::Batch});
  plan::RunSizes own = solveFor(program, inputs, 1).sizes();
  return llvm::all_of(program.inputs, [&](const plan::Input &input) {
    auto found = inputs.find(input.signature.name);
    if (found == inputs.end())
      return true;
    for (auto [symbolic, extent] : llvm::zip(input.signature.shape, found->second.shape))
      if (symbolic == batch)
        own.batch = extent;
    return hasShape(found->second, input.signature, own);
  });
}

/// Such as " with a batch of 4 and seq = 17": those of `sizes` that the signature depends on.
static std::string sizesStr(const plan::Signature &signature, const plan::RunSizes &sizes) {
  std::vector<std::string> parts;
  if (llvm::any_of(signature.shape, std::mem_fn(&plan::Size::dependsOnBatch)))
    parts.push_back("a batch of " + std::to_string(sizes.batch));
  for (const plan::Size &extent : signature.shape)
    plan::forEachNamedLength(extent, [&](const plan::Length &length) {
      const auto *bound = std::ranges::find(sizes.lengths, &length, &plan::LengthValue::length);
      std::string part = length.name + (bound == sizes.lengths.end() ? " in " + length.range().str()
                                                                     : " = " + std::to_string(bound->value));
      if (!llvm::is_contained(parts, part))
        parts.push_back(part);
    });
  return parts.empty() ? "" : " with " + llvm::join(parts, " and ");
}

llvm::Expected<const plan::Program *> findProgram(const plan::Plan &plan, llvm::StringRef name) {
  if (const plan::Program *program = plan.findProgram(name))
    return program;
  auto names = llvm::map_range(plan.programs, [](const plan::Program &program) { return program.name; });
  return userError("program '" + name + "'", "the plan has no such program",
                   name == trainProgram && llvm::none_of(names, hasBackwardPass)
                       ? "compile the model with --loss"
                       : "choose from: " + llvm::join(names, ", "));
}

llvm::Expected<const plan::Program *> chooseVariant(const plan::Plan &plan, const plan::Program &program,
                                                    const TensorMap &inputs) {
  auto variants = llvm::make_filter_range(
      plan.programs, [&](const plan::Program &other) { return withoutVariant(other.name) == program.name; });
  if (!llvm::hasNItemsOrMore(variants, 2) || takesShapes(program, inputs))
    return &program;
  for (const plan::Program &variant : variants)
    if (takesShapes(variant, inputs))
      return &variant;

  std::vector<std::string> given, taken;
  for (const plan::Program &variant : variants) {
    std::vector<std::string> types;
    for (const plan::Input &input : variant.inputs)
      if (auto found = inputs.find(input.signature.name); found != inputs.end()) {
        types.push_back(signatureStr(input.signature));
        if (taken.empty())
          given.push_back("'" + found->first + "' " + found->second.typeStr());
      }
    taken.push_back(llvm::join(types, " with "));
  }
  return userError("program '" + program.name + "'", "it was not compiled for " + llvm::join(given, " with "),
                   "give " + llvm::join(taken, ", or ") + "; or compile with this size in --dim too");
}

llvm::Error checkBounds(const plan::Input &input, const TensorMap &inputs) {
  for (const plan::Bounds &bounds : input.bounds) {
    const HostTensor &tensor = inputs.at(input.signature.name);
    for (size_t offset = 0; offset < tensor.data.size(); offset += sizeInBytes(tensor.type)) {
      int64_t value = Scalar::load(tensor.type, tensor.data.bytes().data() + offset).integer;
      if ((value < bounds.min || value > bounds.max) && value != bounds.except)
        return userError(
            bounds.place,
            llvm::formatv("{0} {1} is outside {2} to {3}", bounds.subject, value, bounds.min, bounds.max),
            bounds.remedy);
    }
  }
  return llvm::Error::success();
}

llvm::Error checkBatch(const plan::Plan &plan, int64_t batch, const llvm::Twine &place) {
  if (batch < 1)
    return userError(place, "the batch is empty", "give at least one row");
  if (batch > plan.maxBatch)
    return userError(
        place, llvm::formatv("a batch of {0} is more than the plan's largest, {1}", batch, plan.maxBatch),
        llvm::formatv("give fewer rows at a time, or compile with --batch {0}", batch));
  return llvm::Error::success();
}

llvm::Error checkTensor(const HostTensor &tensor, const plan::Signature &signature,
                        const plan::RunSizes &sizes, llvm::StringRef what) {
  auto place = [&] { return (what + " '" + signature.name + "'").str(); };
  if (tensor.type != signature.type || !hasShape(tensor, signature, sizes)) {
    return userError(place(),
                     "is " + tensor.typeStr() + ", but the plan takes " + signatureStr(signature) +
                         sizesStr(signature, sizes),
                     tensor.type == signature.type ? "give a tensor of that shape"
                                                   : "convert it to " + nameOf(signature.type).str());
  }
  __int128_t sizeBytes = sizeInBytes(tensor.type);
  for (int64_t extent : tensor.shape)
    sizeBytes = std::clamp<__int128_t>(sizeBytes * extent, -1, INT64_MAX);
  if (sizeBytes != tensor.data.size())
    return userError(
        place(),
        llvm::formatv("has {0} bytes, which is not the size of {1}", tensor.data.size(), tensor.typeStr()),
        "give dense, row-major data");
  return llvm::Error::success();
}

static llvm::Error checkInput(const plan::Program &program, const plan::Signature &signature,
                              const TensorMap &inputs, const plan::RunSizes &sizes) {
  if (isControlInput(signature.name))
    return llvm::Error::success();
  auto found = inputs.find(signature.name);
  if (found == inputs.end())
    return missingInput(program, signature, inputs);
  return checkTensor(found->second, signature, sizes, "input");
}

llvm::Expected<plan::RunSizes> deriveSizes(const plan::Plan &plan, const plan::Program &program,
                                           const TensorMap &inputs) {
  plan::SizeSolver solver = solveFor(program, inputs, plan.maxBatch);
  ALLOT_TRY(solver.checkLengths());
  for (const plan::Input &input : program.inputs) {
    const plan::Signature &signature = input.signature;
    ALLOT_TRY(checkInput(program, signature, inputs, solver.sizes()));
    if (solver.sourceOf({Symbol::Batch}) == &signature)
      ALLOT_TRY(checkBatch(plan, solver.sizes().batch, "input '" + llvm::Twine(signature.name) + "'"));
  }
  return solver.sizes();
}

llvm::Error checkInputs(const plan::Program &program, const TensorMap &inputs, const plan::RunSizes &sizes) {
  for (const plan::Input &input : program.inputs)
    ALLOT_TRY(checkInput(program, input.signature, inputs, sizes));
  return llvm::Error::success();
}

} // namespace allot::runtime
