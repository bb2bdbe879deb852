#pragma once

#include "ir/graph/Graph.h"

#include <map>

namespace allot {

struct ModelSummary;

struct ImportOptions {
  /// Each is a path, or NAME=PATH to prefix that file's variables and modules with "NAME.". A file is ONNX, a
  /// layer description or textual IR. Several are chained, each one's outputs feeding the next one's inputs
  /// in order.
  std::vector<std::string> models;
  /// Each is A.OUTPUT=B.INPUT, and replaces the wiring in order for the model B.
  std::vector<std::string> connections;
  /// The sizes of symbolic dimensions other than the batch.
  std::map<std::string, int64_t> dims;
  /// The shapes of the data's tensors, by name, from which symbolic dimensions missing in `dims` are taken.
  /// The one without a name is for the first input that has none of its own.
  std::map<std::string, std::vector<int64_t>> dataShapes;
  /// Named values to return in place of the model's outputs.
  std::vector<std::string> outputs;
  /// For the initial weights of a layer description.
  uint64_t seed = 0;
  /// Called once for each thing that the user should know but that is no error.
  std::function<void(llvm::StringRef)> warn;

  /// Dimensions with several sizes. Each combination gets graphs of its own, as variants.
  std::map<std::string, std::vector<int64_t>> dimChoices;
  /// The batch that the user asked for. A model exported at a fixed batch gets a symbolic one if this, the
  /// data or an earlier model calls for it.
  std::optional<int64_t> batch;
  /// Whether to warn of an export that would not train as its source does.
  bool forTraining = false;
  /// Each is COPY=ORIGINAL, and makes an ONNX initializer a use of another, or of its transpose.
  std::vector<std::string> ties;
  /// Globs over the ONNX names that are an Identity of an initializer. Each becomes a variable of its own.
  std::vector<std::string> unties;
  /// Gives the last layer of the last model, which is ONNX, fresh weights for this many outputs.
  std::optional<int64_t> newHead;
  /// Filled in, if it is given.
  ModelSummary *summary = nullptr;
};

/// Gives a verified module with two graphs over one set of variables, with the same inputs and outputs:
/// `trainProgram`, as the model was exported, with dropout and moving statistics; and `inferProgram`,
/// without. Their variants follow. Textual IR on its own keeps whichever programs it names. The only symbolic
/// dimension left is the batch.
llvm::Expected<Module> importModels(const ImportOptions &options);

} // namespace allot
