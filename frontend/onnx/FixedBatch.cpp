#include "frontend/onnx/FixedBatch.h"

namespace allot::frontend {
namespace {

constexpr size_t maxTrials = 64;

bool isFixedAt(const DeclaredDim &dim, int64_t size) {
  return dim.kind == DeclaredDim::Fixed && dim.size == size;
}

/// What an input will be given, from an earlier model or from the data.
std::optional<Shape> givenShape(const FileRequest &request, llvm::ArrayRef<DeclaredInput> inputs,
                                size_t position) {
  const DeclaredInput &input = inputs[position];
  if (std::optional<TensorType> fed = request.fedType(position, input.name))
    return fed->shape;
  const std::vector<int64_t> *data = dataShapeOf(request.options, inputs, position);
  if (!data)
    return std::nullopt;
  // Data may differ by trailing axes of size 1.
  Shape shape(data->begin(), data->end());
  shape.resize(input.shape.size(), Dim(1));
  return shape;
}

Ints differingAxes(const DeclaredInput &input, llvm::ArrayRef<Dim> given) {
  Ints axes;
  for (size_t axis = 0; axis < std::min(input.shape.size(), given.size()); ++axis)
    if (input.shape[axis].kind == DeclaredDim::Fixed && given[axis].size != input.shape[axis].size)
      axes.push_back(static_cast<int64_t>(axis));
  return axes;
}

/// Rows are on axis 0, unless propagation shows otherwise. At least one input's axis is never varied.
void guessAxes(FixedBatch &batch) {
  bool isAnchored = !batch.request.inputAxes.empty();
  llvm::erase_if(batch.guessed,
                 [](const DeclaredInput *input) { return input->shape.empty() || input->value; });
  for (const DeclaredInput *input : batch.guessed)
    if (isFixedAt(input->shape[0], batch.request.rows))
      batch.request.inputAxes[input->name] = 0;
  if (!isAnchored)
    batch.guessed.erase(batch.guessed.begin());
}

/// Axis 0 of the first input that has one.
const DeclaredDim *leadingDim(llvm::ArrayRef<DeclaredInput> inputs) {
  for (const DeclaredInput &input : inputs)
    if (!input.shape.empty() && !input.value)
      return &input.shape.front();
  return nullptr;
}

std::optional<FixedBatch> symbolicBatchOf(llvm::ArrayRef<DeclaredInput> inputs) {
  FixedBatch batch;
  for (const DeclaredInput &input : inputs)
    for (auto [axis, dim] : llvm::enumerate(input.shape))
      if (dim.kind == DeclaredDim::Batch)
        batch.request.inputAxes[input.name] = static_cast<int>(axis);
  return batch.request.inputAxes.empty() ? std::nullopt : std::optional(batch);
}

} // namespace

std::optional<FixedBatch> findFixedBatch(const FileRequest &request, llvm::ArrayRef<DeclaredInput> inputs) {
  const DeclaredDim *leading = leadingDim(inputs);
  if (!leading || symbolicBatchOf(inputs))
    return std::nullopt;
  FixedBatch batch;
  for (auto [position, input] : llvm::enumerate(inputs)) {
    std::optional<Shape> given = givenShape(request, inputs, position);
    if (!given)
      batch.guessed.push_back(&input);
    Ints axes = given ? differingAxes(input, *given) : Ints();
    if (axes.empty())
      continue;
    int64_t rows = input.shape[axes[0]].size;
    if (axes.size() > 1 || rows < 1 || (!batch.request.inputAxes.empty() && rows != batch.request.rows))
      return std::nullopt;
    batch.request.rows = rows;
    batch.request.inputAxes[input.name] = static_cast<int>(axes[0]);
    // A difference on another axis is more often data of the wrong shape.
    batch.isNeeded = batch.isNeeded || axes[0] == 0 || !(*given)[axes[0]].size.isStatic();
  }

  if (batch.request.inputAxes.empty()) {
    std::optional<int64_t> wanted = request.options.batch;
    if (!wanted || leading->kind != DeclaredDim::Fixed || leading->size < 1 ||
        (*wanted == leading->size && batch.guessed.empty()))
      return std::nullopt;
    batch.request.rows = leading->size;
    batch.isNeeded = *wanted != leading->size;
    batch.guessed = {};
    for (const DeclaredInput &input : inputs)
      batch.guessed.push_back(&input);
  }
  // The batch cannot be propagated through lengths.
  if (!batch.isNeeded && !request.options.dimRanges.empty())
    return std::nullopt;
  guessAxes(batch);
  return batch;
}

std::optional<FixedBatch> findBakedBatch(const AxisAnnotations::BakedShape &shape,
                                         llvm::ArrayRef<DeclaredInput> inputs) {
  const DeclaredDim *leading = leadingDim(inputs);
  std::optional<FixedBatch> batch = symbolicBatchOf(inputs);
  Extent declared = Extent::batch();
  if (!batch && leading && leading->kind == DeclaredDim::Fixed) {
    declared = leading->size;
    batch.emplace();
    for (const DeclaredInput &input : inputs)
      if (!input.shape.empty() && !input.value && isFixedAt(input.shape[0], leading->size))
        batch->request.inputAxes[input.name] = 0;
  }
  if (!batch || !shape.given.divides(declared * shape.baked))
    return std::nullopt;
  Extent rows = declared * shape.baked / shape.given;
  batch->request.rows = rows.scale;
  return rows.isStatic() && rows.scale >= 1 && rows != declared ? batch : std::nullopt;
}

llvm::Expected<std::vector<TensorType>>
resolveAtFixedBatch(const FileRequest &request, std::vector<DeclaredInput> inputs, const FixedBatch &batch) {
  for (DeclaredInput &input : inputs)
    if (auto axis = batch.request.inputAxes.find(input.name); axis != batch.request.inputAxes.end())
      input.shape[axis->second] = {DeclaredDim::Batch};
  ALLOT_ASSIGN(std::vector<TensorType> types, resolveInputs(request, inputs));
  for (auto [input, type] : llvm::zip(inputs, types))
    for (auto [declared, dim] : llvm::zip(input.shape, type.shape)) {
      bool isBatch = declared.kind == DeclaredDim::Batch;
      if (dim.size.lengths)
        return nodeError(input.origin,
                         "is fixed at a batch of " + llvm::Twine(batch.request.rows) +
                             ", which cannot change while '" + dim.size.str() + "' has a range",
                         "export the model with a symbolic batch, or give that dimension a list of sizes");
      if (isBatch ? dim.size != Extent::batch() : !dim.size.isStatic())
        return nodeError(input.origin,
                         "is fixed at a batch of " + llvm::Twine(batch.request.rows) + ", but is fed " +
                             type.str(),
                         "export the models with a symbolic batch; docs/onnx.md has the recipes");
      if (isBatch)
        dim = batch.request.rows;
    }
  return types;
}

llvm::Expected<Graph> rebatchWithSearch(const Graph &fixed, const AxisAnnotations &annotations,
                                        FixedBatch &batch) {
  llvm::Expected<Graph> graph = rebatch(fixed, annotations, batch.request);
  // One row fits anywhere, so a trial would prove nothing.
  if (graph || batch.request.rows == 1)
    return graph;
  std::vector<RebatchRequest> trials = {batch.request};
  for (const DeclaredInput *input : batch.guessed) {
    std::vector<RebatchRequest> longer;
    for (RebatchRequest trial : trials) {
      trial.inputAxes.erase(input->name);
      longer.push_back(trial);
      for (auto [axis, dim] : llvm::enumerate(input->shape))
        if (isFixedAt(dim, trial.rows))
          longer.emplace_back(trial).inputAxes[input->name] = static_cast<int>(axis);
    }
    if (longer.size() > maxTrials)
      return graph;
    trials = std::move(longer);
  }
  llvm::erase_if(trials, [&](const RebatchRequest &trial) {
    return trial.inputAxes == batch.request.inputAxes ||
           llvm::errorToBool(rebatch(fixed, annotations, trial).takeError());
  });
  if (trials.size() != 1)
    return graph;
  llvm::consumeError(graph.takeError());
  batch.request = trials.front();
  return rebatch(fixed, annotations, batch.request);
}

} // namespace allot::frontend
