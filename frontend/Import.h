#pragma once

#include "ir/graph/Graph.h"
#include "ir/plan/Length.h"

#include <map>

namespace allot {

struct ModelSummary;

struct ImportOptions {
  /// Each is a path, or NAME=PATH to prefix that file's variables and modules with "NAME.". ModelSources.h
  /// lists the formats. Several are chained, each one's outputs feeding the next one's inputs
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
  /// Dimensions that are lengths, of any size in a range; and those that are formulas of other dimensions.
  std::map<std::string, plan::LengthRange> dimRanges;
  std::map<std::string, std::string> dimFormulas;
  /// The batch that the user asked for. A model exported at a fixed batch gets a symbolic one if this, the
  /// data or an earlier model calls for it.
  std::optional<int64_t> batch;
  /// Whether to refuse an export that does not show how its source would train.
  bool forTraining = false;
  /// For ONNX weights of equal values. A tie is COPY=ORIGINAL, or a glob over copies, and makes each copy a
  /// use of its original. An untie is a glob over the names that are to be variables of their own.
  std::vector<std::string> ties, unties;
  /// Gives the last layer of the last model, which is ONNX, fresh weights for this many outputs.
  std::optional<int64_t> newHead;
  /// Filled in, if it is given. What would refuse training or inference is then a warning.
  ModelSummary *summary = nullptr;

  /// The symbolic dimensions that the user says are the batch.
  std::vector<std::string> batchDims;
  /// The elements of inputs that an ONNX model needs to know at import: those that the user set, and those of
  /// the data's small tensors.
  std::map<std::string, std::vector<double>> setValues, dataValues;
  /// Whether inference draws all the random values of an ONNX model, those that look like dropout included.
  bool keepsNoise = false;
  /// Whether weights that an exporter folded a normalisation into may be trained as they are.
  bool trainsFolded = false;
  /// Whether a Hugging Face model takes `attention_mask` even though no data is known to have one.
  bool takesAttentionMask = false;
  /// False where the model is only planned.
  bool needsWeights = true;
  /// The weights that will replace the model's own, if any.
  std::string otherWeights;
  /// The two-byte type that all the weights at a path have, or else F32.
  std::function<ElementType(llvm::StringRef path)> typeOfWeights;
  /// Gives the variables of a folder their `initial` values. The runtime is what reads safetensors.
  std::function<llvm::Error(llvm::StringRef path, llvm::MutableArrayRef<Variable>)> loadWeights;

  bool needsOwnWeights() const { return needsWeights && otherWeights.empty(); }
};

/// Gives a verified module with two graphs over one set of variables, with the same inputs and outputs:
/// `trainProgram`, as the model was exported, with dropout and moving statistics; and `inferProgram`,
/// without. Their variants follow. Textual IR on its own keeps whichever programs it names. The only symbolic
/// dimensions left are the batch and those with a range. A module for training has no `inferProgram` if its
/// noise may be for training only.
llvm::Expected<Module> importModels(const ImportOptions &options);

} // namespace allot
