#include "frontend/ModelSources.h"

#include "frontend/ModelFile.h"
#include "frontend/onnx/OnnxFile.h"
#include "ir/graph/Syntax.h"
#include "ir/support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace allot {
namespace {

namespace fs = llvm::sys::fs;

/// Whether the first word, after any comments, is one that textual IR starts with.
bool looksLikeTextIr(llvm::StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  for (text = text.ltrim(); text.starts_with("//");)
    text = text.drop_until([](char c) { return c == '\n' || c == '\r'; }).ltrim();
  llvm::StringRef word = text.take_while(llvm::isAlpha);
  return word == "graph" || word == "version" || llvm::is_contained(syntax::roleKeywords, word);
}

ModelSource::Format formatOf(const std::string &path) {
  if (fs::is_directory(path))
    return fs::exists(path + "/config.json") && !fs::exists(path + "/model.ir") ? ModelSource::Pretrained
                                                                                : ModelSource::SavedFolder;
  std::string extension = llvm::sys::path::extension(path).lower();
  if (extension == ".pbtxt")
    return ModelSource::Layers;
  if (extension == ".json")
    return ModelSource::Config;
  if (extension == ".ir")
    return ModelSource::TextIr;
  if (extension.starts_with(".onnx") || !fs::is_regular_file(path))
    return ModelSource::Onnx;
  std::optional<Blob> file = llvm::expectedToOptional(readFile(path, "model"));
  return file && looksLikeTextIr(llvm::toStringRef(file->bytes())) ? ModelSource::TextIr : ModelSource::Onnx;
}

void addTables(frontend::OnnxFile &file, ModelSource &source) {
  auto fullName = [&](llvm::StringRef name) { return frontend::joinPath(source.name, name); };
  for (const onnx::TensorProto &proto : file.graph().initializer()) {
    std::optional<ElementType> element =
        llvm::expectedToOptional(frontend::elementTypeOf(proto.data_type(), {}));
    if (!element || isFloat(*element))
      continue;
    if (std::optional<frontend::StoredTensor> tensor = llvm::expectedToOptional(file.tensor(proto, {}))) {
      Literal elements{*element, tensor->data};
      std::vector<int64_t> &table = source.tables[fullName(proto.name())];
      for (int64_t position = 0; position < elements.count(); ++position)
        table.push_back(elements.at(position).integer);
    }
  }
  for (const onnx::NodeProto &node : file.graph().node())
    if (node.op_type() == "Identity" && node.input_size() == 1 && node.output_size() == 1)
      if (auto table = source.tables.find(fullName(node.input(0))); table != source.tables.end())
        source.tables.emplace(fullName(node.output(0)), table->second);
}

bool isPartOfPretrained(llvm::StringRef name) {
  auto starts = [&](llvm::StringRef prefix) { return name.starts_with(prefix); };
  return llvm::any_of(std::array{"config.json", "generation_config.json", "model.safetensors", "model-0",
                                 "tokenizer", "special_tokens_map.json", "added_tokens.json", "vocab.json",
                                 "merges.txt", "chat_template."},
                      starts);
}

/// Only the config and the weights are read, but the tokenizer's files are as much the model's.
std::vector<std::string> filesIn(const std::string &folder) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    if (isPartOfPretrained(llvm::sys::path::filename(entry->path())))
      files.push_back(entry->path());
  llvm::sort(files);
  return files;
}

void surveyOnnx(ModelSource &source) {
  // A pipe can be read only once.
  if (!fs::is_regular_file(source.path))
    return;
  std::optional<frontend::OnnxFile> file = llvm::expectedToOptional(frontend::OnnxFile::parse(source.path));
  if (!file)
    return;
  llvm::append_range(source.files, file->externalDataPaths());
  for (const onnx::StringStringEntryProto &entry : file->model().metadata_props())
    source.metadata[entry.key()] = entry.value();
  addTables(*file, source);
}

} // namespace

std::string ModelSource::label() const {
  return name.empty() ? llvm::sys::path::stem(llvm::StringRef(path).rtrim('/')).str() : name;
}

std::string ModelSource::pretrainedFolder() const {
  llvm::StringRef folder = format == Config ? llvm::sys::path::parent_path(path) : llvm::StringRef(path);
  return folder.empty() ? "." : folder.str();
}

bool ModelSource::hasPretrainedWeights() const {
  std::string single = pretrainedFolder() + "/model.safetensors";
  return fs::exists(single) || fs::exists(single + ".index.json");
}

ModelSource identifyModel(llvm::StringRef argument) {
  auto [name, path] = argument.split('=');
  if (name.empty() || path.empty() || name.contains('/') || fs::exists(argument))
    return {formatOf(argument.str()), argument.str()};
  return {formatOf(path.str()), path.str(), name.str()};
}

std::vector<ModelSource> surveyModels(llvm::ArrayRef<std::string> arguments) {
  std::vector<ModelSource> sources;
  for (const std::string &argument : arguments) {
    ModelSource &source = sources.emplace_back(identifyModel(argument));
    if (source.format == ModelSource::SavedFolder)
      source.files = {source.savedGraphsPath(), source.savedWeightsPath()};
    else if (source.format == ModelSource::Pretrained)
      source.files = filesIn(source.path);
    else
      source.files = {source.path};
    if (source.format == ModelSource::Onnx)
      surveyOnnx(source);
  }
  return sources;
}

} // namespace allot
