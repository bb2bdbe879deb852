#pragma once

#include "ir/plan/Plan.h"
#include "runtime/data/Safetensors.h"

namespace allot {

/// In a plan's metadata, the inputs that its model would take if it were given them, with spaces between.
/// Data that has one of them is refused, unless the plan takes it.
inline constexpr const char *optionalInputsKey = "optional_inputs";

inline constexpr llvm::StringRef fixedBatchRemedy =
    "export the model with a symbolic batch, such as with dynamic_axes={'x': {0: 'batch'}}; see docs/onnx.md";

/// The tensor that a named loss compares the first output with.
inline constexpr const char *targetName = "target";

/// The inputs of a program that its caller supplies.
std::vector<plan::Signature> dataInputsOf(const plan::Program &program);

llvm::SmallVector<int64_t, 4> shapeAt(const plan::Signature &signature, int64_t batch);

/// Whether the first axis is the batch, and no other depends on it.
bool hasPlainRows(const plan::Signature &signature);

/// Such as "[B,3,32,32]".
std::string formatShape(const plan::Signature &signature);

/// At most `limit` of the numbers below `count`, with the first and the last.
std::vector<int64_t> evenlySpaced(int64_t count, int64_t limit);

struct BatchOptions {
  /// For training: with a row's number, it decides that row's random crop and flip.
  std::optional<uint64_t> randomKey;
  /// The positions in the batch that this process needs. The others may be left as zeros.
  int64_t begin = 0, end = INT64_MAX;
};

/// Data matched to a program's inputs, from which batches of rows are cut. Each tensor is cut along the axes
/// where its input has the batch; one with no such axis is in every batch whole.
class Dataset {
public:
  /// Adds the tensor of each input's name.
  static llvm::Expected<Dataset> bind(const TensorFile &file, llvm::ArrayRef<plan::Signature> inputs);

  /// `path` names the data in messages.
  explicit Dataset(std::string path) : filePath(std::move(path)) {}
  /// Checks that the tensor has the input's shape, give or take axes of 1, and convertible values; and as
  /// many rows as the others.
  llvm::Error addTensor(const plan::Signature &input, const TensorFile &file, const std::string &name);
  /// Writes one row in the input's type. It is called from several threads at once.
  using RowMaker =
      std::function<llvm::Error(int64_t row, std::optional<uint64_t> randomKey, uint8_t *result)>;
  /// The rows of an input that `hasPlainRows`, made when they are needed.
  struct MadeRows {
    int64_t count = 0;
    RowMaker make;
    /// What they are made from or, if each has a file of its own, the files' names.
    StoredBytes source;
    bool hasFileForEach = false;
  };
  llvm::Error addRows(const plan::Signature &input, MadeRows made);

  const std::string &path() const { return filePath; }
  /// At least 1, which it is if no input has a batch axis.
  int64_t rowCount() const { return rows; }
  /// These rows, in this order, in the inputs' types. Any thread may call it. It fails rather than give rows
  /// of a file that has been rewritten.
  llvm::Expected<TensorMap> batch(llvm::ArrayRef<int64_t> positions, const BatchOptions &options = {}) const;
  /// The same data with no other input than this one.
  Dataset only(llvm::StringRef name) const;
  /// A digest of the content, whatever its path, for `isSameData`. Of a large tensor or a folder of images it
  /// reads only evenly spaced samples.
  llvm::Expected<std::string> fingerprint() const;

private:
  struct Column {
    plan::Signature input;
    StoredTensor stored;
    /// If it is set, `stored` has only the bytes of `MadeRows::source`.
    RowMaker make;
    bool hasFileForEach = false;
  };
  llvm::Error addColumn(Column column, int64_t count);

  std::string filePath;
  int64_t rows = 1;
  std::vector<Column> columns;
  TensorMap wholeTensors;
};

/// Compares two fingerprints. An image that was damaged when either was taken matches any image.
bool isSameData(llvm::StringRef saved, llvm::StringRef current);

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
