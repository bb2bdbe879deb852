#pragma once

#include "frontend/ModelFile.h"

namespace allot::frontend {

/// An output of one of the chained files.
struct Port {
  size_t file = 0;
  size_t output = 0;
  friend bool operator==(const Port &, const Port &) = default;
};

struct ChainedFile {
  std::string path;
  ImportedFile imported;
  /// Goes before the names of its variables and modules; may be empty.
  std::string prefix;
  /// For each input that an earlier file feeds.
  std::map<std::string, Port, std::less<>> feeds;
};

struct ChainOutput {
  std::string name;
  Port port;
};

/// Joins the files' graphs into one training and one inference graph. Inputs that nothing feeds come from
/// the data, where those of one name are one tensor. Each file's dropouts keep streams of their own.
/// With no `outputs`, each graph returns what the last file's does.
llvm::Expected<Module> link(llvm::ArrayRef<ChainedFile> files, llvm::ArrayRef<ChainOutput> outputs);

} // namespace allot::frontend
