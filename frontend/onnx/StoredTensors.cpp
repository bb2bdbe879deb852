#include "frontend/onnx/OnnxFile.h"
#include "ir/graph/Verifier.h"
#include "ir/support/Files.h"

#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include <bit>
#include <set>

namespace allot::frontend {
namespace {

using onnx::TensorProto;

/// Every half-precision value as a float, by its bits.
std::vector<float> tabulateHalves(const llvm::fltSemantics &semantics) {
  std::vector<float> table;
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits)
    table.push_back(llvm::APFloat(semantics, llvm::APInt(16, bits)).convertToFloat());
  return table;
}

Blob widenHalves(const Blob &halves, bool isBrainFloat) {
  return Blob::lazy(halves.size() * 2, [=](llvm::MutableArrayRef<uint8_t> floats) {
    static const std::array tables = {tabulateHalves(llvm::APFloat::IEEEhalf()),
                                      tabulateHalves(llvm::APFloat::BFloat())};
    llvm::ArrayRef<uint8_t> bytes = halves.bytes();
    for (size_t at = 0; at < bytes.size(); at += 2)
      std::memcpy(&floats[at * 2], &tables[isBrainFloat][llvm::support::endian::read16le(&bytes[at])],
                  sizeof(float));
  });
}

/// The bytes of the field that holds the tensor's values inside the model.
Blob inlineBytes(const TensorProto &proto, const std::shared_ptr<const void> &owner) {
  auto borrow = [&](const auto &field) {
    return Blob::borrow(
        {reinterpret_cast<const uint8_t *>(field.data()), field.size() * sizeof(*field.data())}, owner);
  };
  if (proto.has_raw_data())
    return borrow(proto.raw_data());
  const auto &narrow = proto.int32_data();
  switch (proto.data_type()) {
  case TensorProto::FLOAT:
    return borrow(proto.float_data());
  case TensorProto::DOUBLE:
    return borrow(proto.double_data());
  case TensorProto::INT64:
    return borrow(proto.int64_data());
  case TensorProto::INT32:
    return borrow(narrow);
  default:
    return isHalfPrecision(proto.data_type())
               ? Blob::copyOf(std::vector<uint16_t>(narrow.begin(), narrow.end()))
               : Blob::copyOf(std::vector<uint8_t>(narrow.begin(), narrow.end()));
  }
}

bool isInside(llvm::StringRef realPath, llvm::StringRef realFolder) {
  return realPath.consume_front(realFolder.rtrim('/')) && realPath.starts_with("/");
}

/// Hugging Face's cache makes both the model and its data links into one folder of blobs.
bool isBesideLinkedModel(llvm::StringRef realPath, llvm::StringRef location, llvm::StringRef modelPath) {
  namespace path = llvm::sys::path;
  llvm::SmallString<128> realModel;
  return !llvm::sys::fs::real_path(modelPath, realModel) &&
         path::parent_path(realPath) == path::parent_path(realModel) &&
         std::find(path::begin(location), path::end(location), "..") == path::end(location);
}

} // namespace

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

llvm::Expected<ElementType> elementTypeOf(int64_t onnxType, const Origin &origin) {
  switch (onnxType) {
  case TensorProto::FLOAT:
  case TensorProto::FLOAT16:
  case TensorProto::BFLOAT16:
    return ElementType::F32;
  case TensorProto::DOUBLE:
    return ElementType::F64;
  case TensorProto::INT32:
    return ElementType::I32;
  case TensorProto::INT64:
    return ElementType::I64;
  case TensorProto::UINT8:
    return ElementType::U8;
  case TensorProto::BOOL:
    return ElementType::Bool;
  default:
    std::string name = onnx::TensorProto_DataType_Name(static_cast<int>(onnxType));
    return nodeError(origin,
                     "element type " + (name.empty() ? std::to_string(onnxType) : name) + " is not supported",
                     "use float, float16, bfloat16, double, int32, int64, uint8 or bool");
  }
}

llvm::Expected<StoredTensor> OnnxFile::unwidenedTensor(const TensorProto &proto, const Origin &origin) {
  ALLOT_ASSIGN(ElementType element, elementTypeOf(proto.data_type(), origin));
  TensorType type{element, Shape(proto.dims().begin(), proto.dims().end())};
  ALLOT_TRY(checkType(origin, type));
  if (isHalfPrecision(proto.data_type()))
    type.element = proto.data_type() == TensorProto::BFLOAT16 ? ElementType::BF16 : ElementType::F16;
  auto sizeBytes = static_cast<size_t>(type.sizeBytes(1));

  Blob data = inlineBytes(proto, parsed);
  if (proto.data_location() == TensorProto::EXTERNAL) {
    ALLOT_ASSIGN(data, externalBytes(proto, origin, sizeBytes));
  }
  if (data.size() != sizeBytes)
    return nodeError(origin,
                     "holds " + llvm::Twine(data.size()) + " bytes, but " + shapeText(type.shape) +
                         " needs " + llvm::Twine(sizeBytes),
                     "the file is damaged; export the model again");
  return StoredTensor{type, data};
}

llvm::Expected<StoredTensor> OnnxFile::tensor(const TensorProto &proto, const Origin &origin) {
  ALLOT_ASSIGN(StoredTensor stored, unwidenedTensor(proto, origin));
  if (!isHalf(stored.type.element))
    return stored;
  return StoredTensor{stored.type.withElement(ElementType::F32),
                      widenHalves(stored.data, stored.type.element == ElementType::BF16)};
}

std::vector<std::string> OnnxFile::externalDataPaths() {
  std::set<std::string> paths;
  for (const TensorProto *tensor : tensorsIn(mutableGraph()))
    for (const onnx::StringStringEntryProto &entry : tensor->external_data())
      if (entry.key() == "location" && entry.value() != llvm::sys::path::filename(filePath)) {
        llvm::SmallString<128> path = llvm::sys::path::parent_path(filePath);
        llvm::sys::path::append(path, entry.value());
        paths.emplace(path);
      }
  return {paths.begin(), paths.end()};
}

llvm::Expected<Blob> OnnxFile::externalBytes(const TensorProto &proto, const Origin &origin,
                                             size_t sizeBytes) {
  std::string location;
  size_t offset = 0, length = sizeBytes;
  for (const onnx::StringStringEntryProto &entry : proto.external_data()) {
    if (entry.key() == "location")
      location = entry.value();
    else if (entry.key() == "offset" || entry.key() == "length")
      if (!llvm::to_integer(entry.value(), entry.key() == "offset" ? offset : length, 10))
        return nodeError(origin, "the " + entry.key() + " of its external data is '" + entry.value() + "'",
                         "the file is damaged; export the model again");
  }

  if (!externalFiles.contains(location)) {
    llvm::SmallString<128> realFolder, realPath;
    std::error_code code = llvm::sys::fs::real_path(folder(), realFolder);
    if (!code)
      code = llvm::sys::fs::real_path(realFolder + "/" + location, realPath);
    if (llvm::sys::path::is_absolute(location) ||
        (!code && !isInside(realPath, realFolder) && !isBesideLinkedModel(realPath, location, filePath)))
      return nodeError(origin, "its data file '" + location + "' is outside the model's folder",
                       "keep the data beside the model as a plain file, not a link");
    if (code || !llvm::sys::fs::is_regular_file(realPath))
      return nodeError(origin, "its data file '" + location + "' is missing",
                       "copy that file into the model's folder too");
    ALLOT_ASSIGN(externalFiles[location], readFile(realPath, "external data"));
  }
  const Blob &file = externalFiles[location];
  if (offset > file.size() || length > file.size() - offset)
    return nodeError(origin,
                     "needs " + llvm::Twine(length) + " bytes at offset " + llvm::Twine(offset) + " of '" +
                         location + "', which has " + llvm::Twine(file.size()),
                     "that file is truncated or belongs to another export; copy both files again");
  return file.slice(offset, length);
}

} // namespace allot::frontend
