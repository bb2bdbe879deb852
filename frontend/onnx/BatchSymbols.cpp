#include "frontend/onnx/BatchSymbols.h"

#include "frontend/Dimensions.h"

#include <llvm/Support/Regex.h>

namespace allot::frontend {
namespace {

/// The model is lowered once for each.
constexpr size_t maxChoices = 3;

bool isBatchName(llvm::StringRef symbol) {
  std::string name = symbol.lower();
  return llvm::is_contained({"batch", "batch_size", "batchsize", "batch_dim", "bs", "b"}, name);
}

/// Whether an exporter made the name up, so that equal dimensions need not have equal names. Those for which
/// the file has no name at all are INPUT.AXIS.
bool isGenerated(llvm::StringRef symbol) {
  static const llvm::Regex generated(R"((_dynamic_axes_|\.|^[su])[0-9]+$)");
  return generated.match(symbol);
}

bool mentionsBatch(llvm::StringRef symbol) {
  return symbol.contains_insensitive("batch") && !isGenerated(symbol);
}

bool isLengthName(llvm::StringRef symbol) {
  static const llvm::Regex length(
      "^[lst]$|(^|_)(seq|sequence|len|length|time|steps|frames|tokens|points)($|_)|seqlen|timesteps",
      llvm::Regex::IgnoreCase);
  return !isGenerated(symbol) && length.match(symbol);
}

/// A dimension where its symbol first occurs.
struct Occurrence {
  size_t input = 0, axis = 0;
  llvm::StringRef symbol;
};

class CandidateSearch {
public:
  CandidateSearch(const FileRequest &request, llvm::ArrayRef<DeclaredInput> inputs)
      : request(request), inputs(inputs) {
    std::set<llvm::StringRef> seen;
    for (auto [position, input] : llvm::enumerate(inputs))
      for (auto [axis, dim] : llvm::enumerate(input.shape))
        if (dim.kind == DeclaredDim::Symbol && seen.insert(dim.symbol).second)
          occurrences.push_back({position, axis, dim.symbol});
  }

  BatchCandidates run() const {
    std::vector<std::string> stated;
    for (const Occurrence &dim : occurrences)
      if (llvm::is_contained(request.options.batchDims, dim.symbol))
        request.symbols.insert(stated.emplace_back(dim.symbol));
    if (!stated.empty()) {
      llvm::append_range(stated, withOtherNames(*llvm::find_if(occurrences, [&](const Occurrence &dim) {
                           return dim.symbol == stated.front();
                         })));
      return {{stated}, true};
    }
    if (const Occurrence *named = findNamed())
      return {{withOtherNames(*named)}, true};

    BatchCandidates candidates;
    for (const Occurrence &dim : occurrences)
      if (candidates.choices.size() < maxChoices && couldBeBatch(dim) &&
          (candidates.choices.empty() || !llvm::is_contained(candidates.choices[0], dim.symbol)))
        candidates.choices.push_back(withOtherNames(dim));
    for (auto [position, input] : llvm::enumerate(inputs))
      candidates.isCertain = candidates.isCertain || request.fedType(position, input.name).has_value();
    return candidates;
  }

private:
  bool hasSize(const Occurrence &dim) const {
    return llvm::is_contained(statedDimensions(request.options), dim.symbol);
  }

  const Occurrence *findNamed() const {
    const Occurrence *best = nullptr;
    auto merit = [&](const Occurrence &dim) -> size_t {
      if (isBatchName(dim.symbol))
        return 1 + dim.symbol.size(); // "batch" is surer than "B".
      return mentionsBatch(dim.symbol) && !hasSize(dim) ? 1 : 0;
    };
    for (const Occurrence &dim : occurrences)
      if (merit(dim) > (best ? merit(*best) : 0))
        best = &dim;
    return best;
  }

  /// Axis 0 of the first input that has axes, or of any if it has no name; or "N". But [1,N,3] is one
  /// example.
  bool couldBeBatch(const Occurrence &dim) const {
    if (hasSize(dim) || isLengthName(dim.symbol))
      return false;
    const DeclaredDim &leading = inputs[dim.input].shape.front();
    if (dim.symbol.equals_insensitive("n"))
      return leading.kind != DeclaredDim::Fixed || leading.size != 1;
    auto hasNoRows = [](const DeclaredInput &input) { return input.shape.empty() || input.value; };
    return dim.axis == 0 &&
           (isGenerated(dim.symbol) || llvm::all_of(inputs.take_front(dim.input), hasNoRows));
  }

  std::optional<int64_t> sizeInData(const Occurrence &dim) const {
    const std::vector<int64_t> *shape = dataShapeOf(request.options, inputs, dim.input);
    return shape && dim.axis < shape->size() ? std::optional((*shape)[dim.axis]) : std::nullopt;
  }

  /// An input that lacks the batch's symbol may have its own name for it on axis 0, unless the data
  /// disagrees.
  std::vector<std::string> withOtherNames(const Occurrence &batch) const {
    std::vector<std::string> symbols = {batch.symbol.str()};
    std::optional<int64_t> rows = sizeInData(batch);
    auto isBatch = [&](const DeclaredDim &dim) { return dim.symbol == batch.symbol; };
    for (const Occurrence &dim : occurrences) {
      if (dim.axis != 0 || hasSize(dim) || llvm::any_of(inputs[dim.input].shape, isBatch))
        continue;
      bool couldBeSame = isGenerated(dim.symbol) || mentionsBatch(dim.symbol) ||
                         (isGenerated(batch.symbol) && dim.symbol.equals_insensitive("n"));
      if (std::optional<int64_t> size = sizeInData(dim); couldBeSame && (!rows || !size || size == rows))
        symbols.push_back(dim.symbol.str());
    }
    return symbols;
  }

  const FileRequest &request;
  llvm::ArrayRef<DeclaredInput> inputs;
  std::vector<Occurrence> occurrences;
};

} // namespace

BatchCandidates findBatchCandidates(const FileRequest &request, llvm::ArrayRef<DeclaredInput> inputs) {
  return CandidateSearch(request, inputs).run();
}

std::vector<DeclaredInput> withBatch(std::vector<DeclaredInput> inputs, llvm::ArrayRef<std::string> symbols) {
  std::set<llvm::StringRef> batch(symbols.begin(), symbols.end());
  for (DeclaredInput &input : inputs)
    for (DeclaredDim &dim : input.shape)
      if (dim.kind == DeclaredDim::Symbol && batch.contains(dim.symbol))
        dim.kind = DeclaredDim::Batch;
  return inputs;
}

} // namespace allot::frontend
