#include "runtime/data/Dataset.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <numeric>
#include <random>

namespace allot {
namespace {

/// How many positions of a batch axis one row takes.
int64_t rowWidth(const plan::Size &extent) { return extent.evaluate({.batch = 1}); }

bool hasRows(const plan::Size &extent) { return !extent.isConstant(); }

llvm::Error shapeError(const TensorFile &file, const plan::Signature &input) {
  auto extents = llvm::map_range(input.shape, [](const plan::Size &extent) {
    return extent == plan::Size::of({}) ? "B" : extent.str();
  });
  auto isEqual = [](const plan::Size &extent, int64_t size) { return extent == size; };
  llvm::ArrayRef<int64_t> shape = file.shapes().at(input.name);
  bool differsInRows = shape.size() == input.shape.size() && !shape.empty() &&
                       input.shape.front().isConstant() &&
                       std::equal(input.shape.begin() + 1, input.shape.end(), shape.begin() + 1, isEqual);
  return userError(file.path() + ": tensor '" + input.name + "'",
                   llvm::formatv("its shape is {0}, but the model takes [{1}]{2}", formatShape(shape),
                                 llvm::join(extents, ","),
                                 llvm::any_of(input.shape, hasRows) ? ", where B counts the rows" : ""),
                   "save it in that shape, or " +
                       (differsInRows ? fixedBatchRemedy : llvm::StringRef("change the model's input")));
}

/// Gives the tensor the rank of its input, and returns its number of rows, if the input has a batch axis.
llvm::Expected<std::optional<int64_t>> fitShape(const TensorFile &file, const plan::Signature &input,
                                                StoredTensor &stored) {
  while (stored.shape.size() > input.shape.size() && stored.shape.back() == 1)
    stored.shape.pop_back();
  if (stored.shape.size() < input.shape.size())
    stored.shape.resize(input.shape.size(), 1);

  std::optional<int64_t> rows;
  for (auto [extent, actual] : llvm::zip(input.shape, stored.shape)) {
    if (!hasRows(extent))
      continue;
    if (extent != plan::Size::of({}) * rowWidth(extent))
      return userError(file.path() + ": tensor '" + input.name + "'",
                       "an axis of " + extent.str() + " positions cannot be cut into rows",
                       "give the model's input an axis for each factor");
    rows = actual / rowWidth(extent);
  }
  if (stored.shape != shapeAt(input, rows.value_or(1)))
    return shapeError(file, input);
  return rows;
}

/// Copies the chosen rows of `bytes`, which has the last `extents.size()` axes of `stored`, converting them.
uint8_t *gather(const StoredTensor &stored, llvm::ArrayRef<uint8_t> bytes, llvm::ArrayRef<plan::Size> extents,
                llvm::ArrayRef<int64_t> positions, ElementType type, uint8_t *result) {
  if (bytes.empty() || llvm::none_of(extents, hasRows))
    return convertElements(stored.type, bytes, type, result);
  int64_t length = stored.shape[stored.shape.size() - extents.size()];
  size_t strideBytes = bytes.size() / length;
  auto copyRange = [&](int64_t begin, int64_t count) {
    for (int64_t index = begin; index < begin + count; ++index)
      result = gather(stored, bytes.slice(index * strideBytes, strideBytes), extents.drop_front(), positions,
                      type, result);
  };
  if (!hasRows(extents.front())) {
    copyRange(0, length);
    return result;
  }
  int64_t width = rowWidth(extents.front());
  for (int64_t row : positions)
    copyRange(row * width, width);
  return result;
}

} // namespace

std::vector<plan::Signature> dataInputsOf(const plan::Program &program) {
  std::vector<plan::Signature> inputs;
  for (const plan::Input &input : program.inputs)
    if (!isControlInput(input.signature.name))
      inputs.push_back(input.signature);
  return inputs;
}

llvm::SmallVector<int64_t, 4> shapeAt(const plan::Signature &signature, int64_t batch) {
  llvm::SmallVector<int64_t, 4> shape;
  for (const plan::Size &extent : signature.shape)
    shape.push_back(extent.evaluate({.batch = batch}));
  return shape;
}

llvm::Expected<Dataset> Dataset::bind(const TensorFile &file, llvm::ArrayRef<plan::Signature> inputs) {
  Dataset dataset;
  dataset.filePath = file.path();
  for (const plan::Signature &input : inputs) {
    ALLOT_ASSIGN(StoredTensor stored, file.get(input.name, input.type));
    ALLOT_ASSIGN(std::optional<int64_t> rows, fitShape(file, input, stored));
    if (!rows) {
      dataset.wholeTensors[input.name] = stored.as(input.type);
      continue;
    }
    if (*rows == 0)
      return userError(file.path(), "tensor '" + input.name + "' has no rows", "save at least one row");
    if (!dataset.columns.empty() && *rows != dataset.rows)
      return userError(file.path(),
                       llvm::formatv("tensor '{0}' has {1} rows, but '{2}' has {3}", input.name, *rows,
                                     dataset.columns.front().input.name, dataset.rows),
                       "save one row of each for every example");
    dataset.rows = *rows;
    dataset.columns.push_back({input, std::move(stored)});
  }
  return dataset;
}

TensorMap Dataset::batch(llvm::ArrayRef<int64_t> positions) const {
  TensorMap tensors = wholeTensors;
  for (const auto &[input, stored] : columns) {
    HostTensor &tensor = tensors[input.name] = {input.type, shapeAt(input, std::ssize(positions))};
    size_t sizeBytes = tensor.elementCount() * sizeInBytes(input.type);
    auto bytes = std::make_shared_for_overwrite<uint8_t[]>(sizeBytes);
    gather(stored, stored.data.bytes(), input.shape, positions, input.type, bytes.get());
    tensor.data = Blob::borrow({bytes.get(), sizeBytes}, bytes);
  }
  return tensors;
}

Epoch::Epoch(int64_t rowCount, int64_t batch) : order(rowCount), batch(batch) {
  std::iota(order.begin(), order.end(), 0);
}

void Epoch::shuffle(uint64_t seed, uint64_t number) {
  // The standard fixes the output of the engine and of seed_seq, but not that of std::shuffle.
  std::seed_seq words{seed, seed >> 32, number, number >> 32};
  std::mt19937_64 random(words);
  for (size_t row = 0; row < order.size(); ++row) {
    size_t other = random() % (row + 1);
    order[row] = order[other];
    order[other] = static_cast<int64_t>(row);
  }
}

int64_t Epoch::batchCount() const { return llvm::divideCeilSigned(std::ssize(order), batch); }

llvm::ArrayRef<int64_t> Epoch::rowsOf(int64_t batchIndex) const {
  return llvm::ArrayRef(order).drop_front(batchIndex * batch).take_front(batch);
}

} // namespace allot
