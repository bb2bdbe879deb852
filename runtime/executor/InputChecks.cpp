#include "runtime/executor/InputChecks.h"

#include "ir/plan/Length.h"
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

namespace {

/// Works out the batch and the lengths from the shapes of a program's inputs, one axis at a time. It leaves
/// what no axis gives at its largest, and does not check the other axes.
class SizeSolver {
public:
  SizeSolver(const plan::Program &program, const TensorMap &inputs, int64_t maxBatch) : sizes(maxBatch) {
    auto isKnown = [&](Symbol symbol) { return sourceOf(symbol) != nullptr; };
    for (bool isLearning = true; std::exchange(isLearning, false);)
      for (const plan::Input &input : program.inputs)
        if (auto found = inputs.find(input.signature.name); found != inputs.end())
          for (auto [symbolic, extent] : llvm::zip(input.signature.shape, found->second.shape))
            if (std::optional<Symbol> symbol = plan::symbolGivenBy(symbolic, isKnown)) {
              solve(*symbol, symbolic, extent);
              sources.push_back({*symbol, &input.signature, symbolic.evaluate(sizes.on()) == extent});
              isLearning = true;
            }
  }

  /// The input that gave a symbol, or null.
  const plan::Signature *sourceOf(Symbol symbol) const {
    const auto *found = std::ranges::find(sources, symbol, &Source::symbol);
    return found == sources.end() ? nullptr : found->input;
  }

  /// Checks the lengths that one input gave.
  llvm::Error checkLengths(const plan::Signature &input) const {
    for (const Source &source : sources) {
      const plan::Length *length = source.symbol.length;
      if (!length || source.input != &input)
        continue;
      plan::LengthRange range = length->range();
      int64_t value = length->evaluate(sizes.on()) * range.step;
      if (!source.isExact && range.step > 1)
        return userError("input '" + input.name + "'",
                         llvm::formatv("its length '{0}' is no multiple of {1}", length->name, range.step),
                         "give an input that is, or compile with a range that has another step");
      if (source.isExact && (value < range.least || value > range.greatest))
        return userError("input '" + input.name + "'",
                         llvm::formatv("its length '{0}' is {1}, but the plan takes {2}", length->name, value,
                                       range.str()),
                         llvm::formatv("give a {0} input, or compile with a range that includes {1}",
                                       value < range.least ? "longer" : "shorter", value));
    }
    return llvm::Error::success();
  }

  plan::RunSizes sizes;

private:
  struct Source {
    Symbol symbol;
    const plan::Signature *input = nullptr;
    /// Whether some value of the symbol gives the axis its size.
    bool isExact = false;
  };

  /// Takes the least value at which `symbolic` is as large as `extent`.
  void solve(Symbol symbol, const plan::Size &symbolic, int64_t extent) {
    const plan::Length *length = symbol.length;
    int64_t &value = length ? sizes.lengths.emplace_back(plan::LengthValue{length}).value : sizes.batch;
    int64_t step = length ? length->divisor : 1;
    int64_t low = 0, high = length ? std::min(extent, plan::LengthRange::limit) + length->least : extent;
    while (low < high) {
      int64_t middle = low + (high - low) / 2;
      value = middle * step;
      if (symbolic.evaluate(sizes.on()) < extent)
        low = middle + 1;
      else
        high = middle;
    }
    value = low * step;
  }

  llvm::SmallVector<Source, 6> sources;
};

} // namespace

static bool hasShape(const HostTensor &tensor, const plan::Signature &signature,
                     const plan::RunSizes &sizes) {
  return llvm::equal(signature.shape, tensor.shape, [&](const plan::Size &symbolic, int64_t extent) {
    return symbolic.evaluate(sizes.on()) == extent;
  });
}

/// What is missing, or of another type or batch, is left for `deriveSizes` to report.
static bool takesShapes(const plan::Program &program, const TensorMap &inputs) {
  SizeSolver solver(program, inputs, 1);
  static const plan::Size batch = plan::Size::of({Symbol::Batch});
  plan::RunSizes own = solver.sizes;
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
  SizeSolver solver(program, inputs, plan.maxBatch);
  for (const plan::Input &input : program.inputs) {
    const plan::Signature &signature = input.signature;
    if (auto found = inputs.find(signature.name);
        found != inputs.end() && found->second.shape.size() == signature.shape.size())
      ALLOT_TRY(solver.checkLengths(signature));
    ALLOT_TRY(checkInput(program, signature, inputs, solver.sizes));
    if (solver.sourceOf({Symbol::Batch}) == &signature)
      ALLOT_TRY(checkBatch(plan, solver.sizes.batch, "input '" + llvm::Twine(signature.name) + "'"));
  }
  return solver.sizes;
}

llvm::Error checkInputs(const plan::Program &program, const TensorMap &inputs, const plan::RunSizes &sizes) {
  for (const plan::Input &input : program.inputs)
    ALLOT_TRY(checkInput(program, input.signature, inputs, sizes));
  return llvm::Error::success();
}

} // namespace allot::runtime
