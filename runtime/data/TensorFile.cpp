#include "runtime/data/TensorFile.h"

#include "ir/support/Names.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/MathExtras.h>

namespace allot {

static llvm::Error checkConvertible(const StoredTensor &tensor, ElementType wanted,
                                    const llvm::Twine &place) {
  if ((isFloat(wanted) && !isHalf(wanted)) || tensor.type == storedTypeOf(wanted))
    return llvm::Error::success();
  return tensor.forEachPiece([&](llvm::ArrayRef<uint8_t> piece) -> llvm::Error {
    if (std::optional<std::string> value = findUnconvertible(tensor.type, piece, wanted))
      return userError(place,
                       "it holds " + *value + ", but the model takes " + nameOf(wanted) + " values here",
                       "save it as " + nameOf(storedTypeOf(wanted)) +
                           (isHalf(wanted) ? ", or compile the model with these --weights" : ""));
    return llvm::Error::success();
  });
}

HostTensor StoredTensor::as(ElementType wanted) const {
  assert(data.size() == size());
  HostTensor tensor{wanted, shape, data};
  size_t wantedBytes = tensor.elementCount() * sizeInBytes(wanted);
  if (type != storedTypeOf(wanted) || wanted == ElementType::Bool)
    tensor.data = Blob::lazy(wantedBytes, [stored = *this, wanted](llvm::MutableArrayRef<uint8_t> result) {
      convertElements(stored.type, stored.data.bytes(), wanted, result.data());
    });
  if (!isInMemory())
    tensor.data = Blob::stored(
        wantedBytes,
        [stored = *this, wanted]() -> llvm::Expected<Blob> {
          StoredTensor copy = stored;
          ALLOT_TRY(copy.loadIntoMemory());
          return copy.as(wanted).data;
        },
        tensor.data);
  return tensor;
}

void TensorFile::add(const std::string &name, std::string typeName, std::vector<int64_t> shape, Loader load) {
  tensorShapes[name] = std::move(shape);
  payloads[name] = {std::move(typeName), std::move(load)};
}

std::optional<StoredType> TensorFile::typeOf(const std::string &name) const {
  auto found = payloads.find(name);
  return found == payloads.end() ? std::nullopt : parseStoredType(found->second.typeName);
}

llvm::Expected<StoredTensor> TensorFile::get(const std::string &name, ElementType wanted) const {
  auto found = payloads.find(name);
  if (found == payloads.end())
    return userError(filePath,
                     "there is no tensor '" + name + "'; the file holds " +
                         quotedList(llvm::to_vector_of<std::string>(llvm::make_first_range(payloads))),
                     "save a tensor under the name '" + name + "'");
  const Payload &payload = found->second;
  std::optional<StoredType> type = parseStoredType(payload.typeName);
  if (!type)
    return userError(placeOf(name), "the type " + payload.typeName + " is not supported",
                     "save it as one of " + storedTypeNames());
  if (!payload.loaded) {
    ALLOT_ASSIGN(payload.loaded, payload.load());
  }
  const std::vector<int64_t> &shape = tensorShapes.at(name);
  StoredTensor tensor{*payload.loaded, *type, {shape.begin(), shape.end()}};
  ALLOT_TRY(checkConvertible(tensor, wanted, placeOf(name)));
  return tensor;
}

std::string TensorFile::placeOf(llvm::StringRef name) const {
  return name.empty() ? filePath : (filePath + ": tensor '" + name + "'").str();
}

std::optional<int64_t> byteCount(llvm::ArrayRef<int64_t> shape, int64_t elementBytes) {
  int64_t count = elementBytes;
  for (int64_t extent : shape)
    if (llvm::MulOverflow(count, std::max<int64_t>(extent, 1), count))
      return std::nullopt;
  return llvm::is_contained(shape, 0) ? 0 : count;
}

std::string formatShape(llvm::ArrayRef<int64_t> shape) {
  return llvm::formatv("[{0:$[,]}]", llvm::make_range(shape.begin(), shape.end()));
}

} // namespace allot
