#pragma once

#include "ir/support/Error.h"

#include <vector>

namespace allot {

/// The JPEG and PNG files in a folder that has a folder for each class, or that has the images themselves.
struct ImageFolder {
  /// Lists the folder and opens no image. If `classes` are given, they number this folder's too.
  static llvm::Expected<ImageFolder> scan(const std::string &path, std::vector<std::string> classes = {});

  std::string pathOf(int64_t row) const { return path + "/" + files[row]; }

  std::string path;
  /// Sorted. A class's number is its position.
  std::vector<std::string> classes;
  /// Relative to `path`; by class, then by folder, then by name.
  std::vector<std::string> files;
  /// One for each file, or none if there are no classes.
  std::vector<int64_t> labels;
  /// What is not an image, or is hidden, or is in no class.
  int64_t skippedCount = 0;
  std::string firstSkipped;
};

} // namespace allot
