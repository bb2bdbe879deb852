#pragma once

#include "runtime/data/TensorFile.h"

namespace allot {

/// A safetensors file, or the shards that an index lists.
struct WeightFiles {
  /// A folder stands for the `model.safetensors` or `model.safetensors.index.json` in it.
  static llvm::Expected<WeightFiles> open(llvm::StringRef path);

  /// The two-byte type that all its weights have, or else F32.
  ElementType floatType() const;

  /// As it was given.
  std::string path;
  std::vector<TensorFile> parts;
};

/// The files that `path` stands for, with the index. Any fault is left for opening them to report.
std::vector<std::string> weightPathsOf(llvm::StringRef path);

} // namespace allot
