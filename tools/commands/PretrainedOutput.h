#pragma once

#include "runtime/data/TensorFile.h"
#include "tools/commandline/Flags.h"

namespace allot {

/// A folder that Hugging Face's `from_pretrained` loads: the trained weights, with the source's config and
/// tokenizer.
class PretrainedOutput {
public:
  /// Null unless the source is one Hugging Face model, and `path` is a folder or has no suffix. It creates
  /// the folder, and reads the source's other files now, since they may be gone when training ends.
  static llvm::Expected<std::shared_ptr<PretrainedOutput>> plan(const Flags &flags, llvm::StringRef path);
  PretrainedOutput() = default;
  PretrainedOutput(const PretrainedOutput &) = delete;
  PretrainedOutput &operator=(const PretrainedOutput &) = delete;
  /// Removes the folder if this created it, and nothing was written.
  ~PretrainedOutput();

  std::string weightsPath() const { return folder + "/model.safetensors"; }
  llvm::Error write(const TensorMap &weights, Metadata notes) const;

private:
  std::string folder;
  bool isFolderNew = false;
  /// By name.
  std::map<std::string, std::string> otherFiles;
};

} // namespace allot
