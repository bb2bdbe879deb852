#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>

#include <array>
#include <map>
#include <string>
#include <vector>

namespace allot {

/// What a MODEL argument stands for.
struct ModelSource {
  enum Format : uint8_t {
    Onnx,
    Layers,
    TextIr,
    /// What `allot.save_model` writes: textual IR, and its weights as safetensors.
    SavedFolder,
    /// A folder from Hugging Face's `save_pretrained`, and the config.json of one alone.
    Pretrained,
    Config,
  };
  Format format = Onnx;
  /// The argument is PATH or NAME=PATH.
  std::string path, name;
  /// All that an import reads, external data included.
  std::vector<std::string> files;
  /// The `metadata_props` of an ONNX file.
  std::map<std::string, std::string> metadata;
  /// The integer and boolean initializers of an ONNX file, which import as constants, under the names that a
  /// weights file would have for them.
  std::map<std::string, std::vector<int64_t>> tables;

  /// What connections and outputs call the model.
  std::string label() const;
  /// The two files of a `SavedFolder`.
  std::string savedGraphsPath() const { return path + "/model.ir"; }
  std::string savedWeightsPath() const { return path + "/weights.safetensors"; }

  bool isHuggingFace() const { return format == Pretrained || format == Config; }
  /// These three are for such a model.
  std::string configPath() const { return format == Config ? path : path + "/config.json"; }
  std::string pretrainedFolder() const;
  bool hasPretrainedWeights() const;
};

/// What a Hugging Face language model may be given beside its tokens. All of them change its result.
inline constexpr const char *attentionMaskInput = "attention_mask";
inline constexpr std::array unimplementedDecoderInputs{"position_ids", "token_type_ids", "inputs_embeds"};

/// Gives the format, the path and the name, and leaves the rest empty.
ModelSource identifyModel(llvm::StringRef argument);

/// Gives all of each source, without reading weights. A file that cannot be read lists only itself, and is
/// left for the import to report.
std::vector<ModelSource> surveyModels(llvm::ArrayRef<std::string> arguments);

} // namespace allot
