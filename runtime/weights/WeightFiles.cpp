#include "runtime/weights/WeightFiles.h"

#include "ir/support/Files.h"
#include "ir/support/JsonNesting.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Path.h>

#include <set>

namespace allot {

/// The index is JSON whose "weight_map" gives the file of each tensor.
static llvm::Expected<std::set<std::string>> shardsOf(llvm::StringRef index) {
  ALLOT_ASSIGN(std::string text, readTextFile(index, "weights index"));
  std::optional<llvm::json::Value> parsed;
  if (!nestsTooDeeply(text))
    parsed = llvm::expectedToOptional(llvm::json::parse(text));
  const llvm::json::Object *root = parsed ? parsed->getAsObject() : nullptr;
  const llvm::json::Object *files = root ? root->getObject("weight_map") : nullptr;
  if (!files)
    return userError(index, "this is not an index of safetensors files",
                     "give a .safetensors file, or the model.safetensors.index.json that lists its parts");
  std::set<std::string> shards;
  for (const auto &[tensor, file] : *files) {
    llvm::StringRef name = file.getAsString().value_or("");
    if (name.empty() || name.contains('/'))
      return userError(index, "it lists a part that is not a file beside it", "save the model again");
    llvm::SmallString<128> path = llvm::sys::path::parent_path(index);
    llvm::sys::path::append(path, name);
    shards.insert(path.str().str());
  }
  return shards;
}

static std::string entryOf(llvm::StringRef path) {
  llvm::SmallString<128> chosen = path;
  if (llvm::sys::fs::is_directory(path)) {
    llvm::sys::path::append(chosen, "model.safetensors");
    if (!llvm::sys::fs::exists(chosen) && llvm::sys::fs::exists(chosen + ".index.json"))
      chosen += ".index.json";
  }
  return chosen.str().str();
}

static llvm::Expected<std::set<std::string>> partsOf(const std::string &entry) {
  return entry.ends_with(".index.json") ? shardsOf(entry) : std::set{entry};
}

llvm::Expected<WeightFiles> WeightFiles::open(llvm::StringRef path) {
  ALLOT_ASSIGN(std::set<std::string> paths, partsOf(entryOf(path)));
  WeightFiles files{path.str()};
  for (const std::string &part : paths) {
    ALLOT_ASSIGN(TensorFile file, TensorFile::open(part, "weights"));
    files.parts.push_back(std::move(file));
  }
  return files;
}

ElementType WeightFiles::floatType() const {
  std::set<StoredType> types;
  for (const TensorFile &file : parts)
    for (const std::string &name : llvm::make_first_range(file.shapes()))
      if (std::optional<StoredType> type = file.typeOf(name);
          type && type != StoredType::I64 && type != StoredType::Bool)
        types.insert(*type);
  for (ElementType half : {ElementType::BF16, ElementType::F16})
    if (types == std::set{storedTypeOf(half)})
      return half;
  return ElementType::F32;
}

std::vector<std::string> weightPathsOf(llvm::StringRef path) {
  std::vector<std::string> paths = {entryOf(path)};
  if (std::optional<std::set<std::string>> parts = llvm::expectedToOptional(partsOf(paths.front())))
    llvm::append_range(paths, *parts);
  return paths;
}

} // namespace allot
