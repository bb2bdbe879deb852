#pragma once

#include "frontend/layers/layers.pb.h"
#include "ir/graph/Graph.h"

#include <llvm/ADT/DenseMap.h>

namespace allot::frontend {

/// A parsed layer description that knows where its parts are in the file.
class Description {
public:
  static llvm::Expected<std::unique_ptr<Description>> load(const std::string &path);

  const layers::Model &model() const { return parsed; }
  /// Such as "layer 'fc' (line 12)", for an input, block, layer or output of the model.
  Origin originOf(const google::protobuf::Message &part, llvm::StringRef what, llvm::StringRef name) const;

private:
  std::string path;
  layers::Model parsed;
  llvm::DenseMap<const google::protobuf::Message *, int> lines;
};

} // namespace allot::frontend
