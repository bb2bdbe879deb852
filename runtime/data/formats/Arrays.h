#pragma once

#include "runtime/data/TensorFile.h"

// Files of tensors in the formats other than safetensors.
namespace allot {

/// Reads safetensors, .npy, .npz or IDX, with or without gzip, going by the content and not by the name.
llvm::Expected<TensorFile> openArrays(llvm::StringRef path);

/// Whether `openArrays` found IDX.
bool isIdx(const TensorFile &file);

/// What a .npy or IDX file says of the one array that follows.
struct ArrayHeader {
  /// A `StoredType`'s name, if it is one.
  std::string typeName;
  std::vector<int64_t> shape;
  bool isColumnMajor = false, isBigEndian = false;
  size_t sizeBytes = 0;
};

inline constexpr llvm::StringLiteral npyMagic = "\x93NUMPY";

/// `bytes` is the start of the file. `place` is for messages.
llvm::Expected<ArrayHeader> parseNpyHeader(llvm::StringRef bytes, const std::string &place);

/// The values that follow the header in `file`. They are copied only if their order or byte order must
/// change.
llvm::Expected<StoredBytes> loadArray(const ArrayHeader &header, const StoredBytes &file,
                                      const std::string &place);

llvm::Expected<TensorFile> readNpz(const std::shared_ptr<const MappedFile> &mapped);

} // namespace allot
