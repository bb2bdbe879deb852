#include "runtime/data/TensorFile.h"
#include "tests/fuzz/Targets.h"

#include <llvm/Support/xxhash.h>

namespace allot::fuzz {

/// Every tensor is also converted and read to its end.
bool safetensors(llvm::StringRef bytes) {
  llvm::Expected<TensorFile> file = TensorFile::open(scratchFile("d.safetensors", bytes), "data");
  if (!file)
    return isAccepted(file.takeError());
  for (const auto &[name, shape] : file->shapes())
    for (ElementType type : {ElementType::F32, ElementType::I64, ElementType::Bool}) {
      if (llvm::Expected<StoredTensor> tensor = file->get(name, type))
        llvm::xxh3_64bits(tensor->as(type).data.bytes());
      else
        isAccepted(tensor.takeError());
    }
  return true;
}

} // namespace allot::fuzz
