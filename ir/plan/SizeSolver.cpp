#include "ir/plan/SizeSolver.h"

#include "ir/plan/Length.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <algorithm>

namespace allot::plan {

using Symbol = Size::Symbol;

SizeSolver::SizeSolver(const Program &program,
                       llvm::function_ref<llvm::ArrayRef<int64_t>(const std::string &)> shapeOf,
                       int64_t maxBatch)
    : solved(maxBatch) {
  auto isKnown = [&](Symbol symbol) { return sourceOf(symbol) != nullptr; };
  for (bool isLearning = true; std::exchange(isLearning, false);)
    for (const Input &input : program.inputs) {
      llvm::ArrayRef<int64_t> shape = shapeOf(input.signature.name);
      for (auto [symbolic, extent] : llvm::zip(input.signature.shape, shape)) {
        std::optional<Symbol> symbol = symbolGivenBy(symbolic, isKnown);
        // With another rank, the fault is the shape and not a length.
        if (!symbol || (symbol->length && shape.size() != input.signature.shape.size()))
          continue;
        solve(*symbol, symbolic, extent);
        sources.push_back({*symbol, &input.signature, symbolic.evaluate(solved.on()) == extent});
        isLearning = true;
      }
    }
}

/// Takes the least value at which `symbolic` is as large as `extent`.
void SizeSolver::solve(Symbol symbol, const Size &symbolic, int64_t extent) {
  const Length *length = symbol.length;
  int64_t &value = length ? solved.lengths.emplace_back(LengthValue{length}).value : solved.batch;
  int64_t step = length ? length->divisor : 1;
  int64_t low = 0, high = length ? std::min(extent, LengthRange::limit) + length->least : extent;
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    value = middle * step;
    if (symbolic.evaluate(solved.on()) < extent)
      low = middle + 1;
    else
      high = middle;
  }
  value = low * step;
}

const Signature *SizeSolver::sourceOf(Symbol symbol) const {
  const Source *found = std::ranges::find(sources, symbol, &Source::symbol);
  return found == sources.end() ? nullptr : found->input;
}

llvm::Error SizeSolver::checkLengths() const {
  for (const Source &source : sources) {
    const Length *length = source.symbol.length;
    if (!length)
      continue;
    LengthRange range = length->range();
    int64_t value = length->evaluate(solved.on()) * range.step;
    bool isInRange = value >= range.least && value <= range.greatest;
    if (isInRange && (source.isExact || range.step == 1))
      continue;
    std::string place = "input '" + source.input->name + "'";
    if (!source.isExact)
      return userError(
          place,
          llvm::formatv("its shape fits no value of the length '{0}' in {1}", length->name, range.str()),
          "give an input that fits, or compile with another range");
    return userError(
        place,
        llvm::formatv("its length '{0}' is {1}, but the plan takes {2}", length->name, value, range.str()),
        llvm::formatv("give a {0} input, or compile with a range that includes {1}",
                      value < range.least ? "longer" : "shorter", value));
  }
  return llvm::Error::success();
}

llvm::Expected<RunSizes> lengthsOfData(const Program &program,
                                       const std::map<std::string, std::vector<int64_t>> &shapes) {
  auto unnamed = llvm::find_if(program.inputs, [&](const Input &input) {
    return !isControlInput(input.signature.name) && !shapes.contains(input.signature.name);
  });
  auto shapeOf = [&](const std::string &name) {
    auto found = shapes.find(unnamed != program.inputs.end() && name == unnamed->signature.name ? "" : name);
    return found == shapes.end() ? llvm::ArrayRef<int64_t>() : llvm::ArrayRef(found->second);
  };
  SizeSolver solver(program, shapeOf, 1);
  ALLOT_TRY(solver.checkLengths());
  return solver.sizes();
}

Signature withLengths(Signature signature, const RunSizes &sizes) {
  for (Size &extent : signature.shape)
    extent = substitute(extent, [&](Symbol symbol) {
      return symbol.length ? symbol.length->evaluate(sizes.on()) : Size::of(symbol);
    });
  return signature;
}

} // namespace allot::plan
