#pragma once

#include "ir/plan/Plan.h"
#include "runtime/data/Safetensors.h"

namespace allot {

inline constexpr llvm::StringRef fixedBatchRemedy =
    "export the model with a symbolic batch, such as with dynamic_axes={'x': {0: 'batch'}}; see docs/onnx.md";

/// The inputs of a program that its caller supplies.
std::vector<plan::Signature> dataInputsOf(const plan::Program &program);

llvm::SmallVector<int64_t, 4> shapeAt(const plan::Signature &signature, int64_t batch);

/// A file's tensors, matched to a program's inputs, from which batches of rows are cut. Each tensor is cut
/// along the axes where its input has the batch; one with no such axis is in every batch whole.
class Dataset {
public:
  /// Checks that every input has a tensor of its shape, give or take trailing axes of 1, and of convertible
  /// values; and that all have the same number of rows.
  static llvm::Expected<Dataset> bind(const TensorFile &file, llvm::ArrayRef<plan::Signature> inputs);

  const std::string &path() const { return filePath; }
  /// At least 1, which it is if no input has a batch axis.
  int64_t rowCount() const { return rows; }
  /// These rows, in this order, in the inputs' types.
  TensorMap batch(llvm::ArrayRef<int64_t> positions) const;

private:
  struct Column {
    plan::Signature input;
    StoredTensor stored;
  };

  std::string filePath;
  int64_t rows = 1;
  std::vector<Column> columns;
  TensorMap wholeTensors;
};

/// The rows of one pass over a data set, a batch at a time. The last batch may be short.
class Epoch {
public:
  /// In the file's order.
  Epoch(int64_t rowCount, int64_t batch);
  /// The order then depends on the seed, the epoch's number and the row count alone, on any platform.
  void shuffle(uint64_t seed, uint64_t number);

  int64_t batchCount() const;
  llvm::ArrayRef<int64_t> rowsOf(int64_t batchIndex) const;

private:
  std::vector<int64_t> order;
  int64_t batch;
};

} // namespace allot
