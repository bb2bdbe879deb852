#include "tools/commands/PretrainedOutput.h"

#include "frontend/ModelSources.h"
#include "ir/support/Diagnostics.h"
#include "runtime/data/Safetensors.h"
#include "runtime/distributed/Job.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Regex.h>
#include <unistd.h>

namespace allot {
namespace fs = llvm::sys::fs;

/// Trained weights are float32, and `from_pretrained` would round them to the type that the config names. The
/// text is edited, because a JSON writer would turn 8.0 into 8, and transformers checks the types of numbers.
static std::string declaringFloat32(std::string config) {
  for (const std::string key : {"dtype", "torch_dtype"})
    config =
        llvm::Regex("(\"" + key + "\"[[:space:]]*:[[:space:]]*)\"b?float16\"").sub(R"(\1"float32")", config);
  return config;
}

llvm::Expected<std::shared_ptr<PretrainedOutput>> PretrainedOutput::plan(const Flags &flags,
                                                                         llvm::StringRef path) {
  bool namesFolder = fs::is_directory(path) || path.ends_with("/") ||
                     (!path.empty() && !fs::exists(path) && !llvm::sys::path::has_extension(path));
  if (!namesFolder || flags.import.models.size() != 1 ||
      !identifyModel(flags.import.models.front()).isHuggingFace())
    return nullptr;
  ModelSource source = surveyModels(flags.import.models).front();
  if (!source.name.empty())
    return usageError("-o " + path,
                      "from_pretrained would not know the weights under the prefix '" + source.name + "'",
                      "give the model without " + source.name + "=");
  auto output = std::make_shared<PretrainedOutput>();
  output->folder = path.size() > 1 ? path.rtrim('/') : path;
  if (fs::equivalent(path, source.pretrainedFolder()) || fs::exists(output->weightsPath() + ".index.json"))
    return usageError("-o " + path, "the folder holds the model to be trained, or the shards of another",
                      "name a new folder");
  for (const std::string &file : source.files)
    if (llvm::StringRef name = llvm::sys::path::filename(file);
        file != source.configPath() && !name.contains(".safetensors") && fs::is_regular_file(file)) {
      ALLOT_ASSIGN(Blob bytes, readFile(file, "tokenizer"));
      output->otherFiles[name.str()] = llvm::toStringRef(bytes.bytes());
    }
  ALLOT_ASSIGN(std::string config, readTextFile(source.configPath(), "config"));
  output->otherFiles["config.json"] = declaringFloat32(config);
  output->isFolderNew = job::isFirstRank() && !fs::exists(path);
  if (std::error_code code =
          output->isFolderNew ? fs::create_directory(path, true, fs::all_all) : std::error_code())
    return userError(path, "cannot create the folder: " + code.message(),
                     "name a folder inside one that you may write to");
  return output;
}

PretrainedOutput::~PretrainedOutput() {
  if (isFolderNew)
    rmdir(folder.c_str());
}

llvm::Error PretrainedOutput::write(const TensorMap &weights, Metadata notes) const {
  notes["format"] = "pt";
  ALLOT_TRY(writeSafetensors(weights, weightsPath(), notes));
  for (const auto &[name, content] : otherFiles)
    ALLOT_TRY(writeFileAtomically(folder + "/" + name, [&](llvm::raw_ostream &out) {
      out << content;
      return llvm::Error::success();
    }));
  return llvm::Error::success();
}

} // namespace allot
