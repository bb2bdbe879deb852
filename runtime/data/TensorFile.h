#pragma once

#include "runtime/data/StoredBytes.h"
#include "runtime/data/StoredType.h"
#include "runtime/transfer/HostTensor.h"

namespace allot {

/// Text that a file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// A dense, row-major tensor in a file.
struct StoredTensor : StoredBytes {
  StoredType type = StoredType::F32;
  llvm::SmallVector<int64_t, 4> shape;

  /// For a tensor that is mapped or in memory. It shares the bytes where the types agree. The values must
  /// fit; see `TensorFile::get`. Loading the result's blob reads the file, and not its mapping.
  HostTensor as(ElementType wanted) const;
};

/// The tensors of a file, by name. The one tensor of a format without names has the name "".
class TensorFile {
public:
  /// Maps a safetensors file. `what` is for messages: "data" or "weights".
  static llvm::Expected<TensorFile> open(llvm::StringRef path, llvm::StringRef what);

  explicit TensorFile(std::string path, Metadata metadata = {})
      : filePath(std::move(path)), notes(std::move(metadata)) {}
  /// Gives exactly the bytes that the type and shape need, row-major and little-endian.
  using Loader = std::function<llvm::Expected<StoredBytes>()>;
  /// `load` runs once, if the tensor is needed. Only then is a `typeName` that is no `StoredType` an error.
  void add(const std::string &name, std::string typeName, std::vector<int64_t> shape, Loader load);

  const std::string &path() const { return filePath; }
  const Metadata &metadata() const { return notes; }
  /// Of every tensor, by name.
  const std::map<std::string, std::vector<int64_t>> &shapes() const { return tensorShapes; }
  /// Empty if there is no such tensor, or its type cannot be read.
  std::optional<StoredType> typeOf(const std::string &name) const;
  /// A tensor whose values can all be converted to `wanted`.
  llvm::Expected<StoredTensor> get(const std::string &name, ElementType wanted) const;
  /// For messages, such as "d.npz: tensor 'x'".
  std::string placeOf(llvm::StringRef name) const;

private:
  struct Payload {
    std::string typeName;
    Loader load;
    mutable std::optional<StoredBytes> loaded;
  };

  std::string filePath;
  Metadata notes;
  std::map<std::string, std::vector<int64_t>> tensorShapes;
  std::map<std::string, Payload> payloads;
};

/// Empty on overflow, which an extent of 0 does not excuse: strides are products of the other extents.
std::optional<int64_t> byteCount(llvm::ArrayRef<int64_t> shape, int64_t elementBytes);

/// Such as "[32,10]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

} // namespace allot
