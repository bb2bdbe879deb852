#pragma once

#include "ir/support/Error.h"
#include "runtime/HostTensor.h"
#include "runtime/data/StoredType.h"

namespace allot {

/// A dense, row-major tensor in a mapped file.
struct StoredTensor {
  StoredType type = StoredType::F32;
  llvm::SmallVector<int64_t, 4> shape;
  Blob data;

  /// Shares the file's bytes where the types agree. The values must fit; see `TensorFile::get`.
  HostTensor as(ElementType wanted) const;
};

/// A mapped safetensors file whose every offset and size has been checked.
class TensorFile {
public:
  /// `what` is for messages: "data" or "weights".
  static llvm::Expected<TensorFile> open(llvm::StringRef path, llvm::StringRef what);

  const std::string &path() const { return filePath; }
  /// Of every tensor, by name.
  const std::map<std::string, std::vector<int64_t>> &shapes() const { return tensorShapes; }
  /// A tensor whose values can all be converted to `wanted`.
  llvm::Expected<StoredTensor> get(const std::string &name, ElementType wanted) const;

private:
  /// A type that we cannot read is an error only for a tensor that is needed.
  struct Payload {
    std::string typeName;
    Blob data;
  };

  std::string filePath;
  std::map<std::string, std::vector<int64_t>> tensorShapes;
  std::map<std::string, Payload> payloads;
};

/// Equal tensors give equal bytes. On failure, whatever was at `path` is still there.
llvm::Error writeSafetensors(const TensorMap &tensors, llvm::StringRef path);

/// Such as "[32,10]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

} // namespace allot
