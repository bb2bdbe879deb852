#include "frontend/onnx/InlineWeights.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/Support/LEB128.h>

namespace allot::frontend {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

struct File {
  llvm::StringRef bytes, name;
};

/// The fields of a tensor that say where `data` lies in `file`.
std::string referenceTo(llvm::StringRef data, const File &file) {
  onnx::TensorProto reference;
  reference.set_data_location(onnx::TensorProto::EXTERNAL);
  auto add = [&](const char *key, const std::string &value) {
    onnx::StringStringEntryProto &entry = *reference.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", file.name.str());
  add("offset", std::to_string(data.data() - file.bytes.data()));
  add("length", std::to_string(data.size()));
  return reference.SerializeAsString();
}

/// Copies `message`, but for the large values of the field that `path` leads to.
bool copyWithout(llvm::ArrayRef<int> path, llvm::StringRef message, const File &file,
                 llvm::raw_ostream &out) {
  constexpr size_t leastWeightBytes = 4096;
  google::protobuf::io::CodedInputStream in(message.bytes_begin(), static_cast<int>(message.size()));
  while (static_cast<size_t>(in.CurrentPosition()) < message.size()) {
    int start = in.CurrentPosition(), length = 0;
    uint32_t tag = in.ReadTag();
    bool isOnPath = tag == Wire::MakeTag(path.front(), Wire::WIRETYPE_LENGTH_DELIMITED);
    if (!(isOnPath ? in.ReadVarintSizeAsInt(&length) && in.Skip(length) : Wire::SkipField(&in, tag)))
      return false;
    llvm::StringRef field = message.slice(start, in.CurrentPosition()), value = field.take_back(length);
    if (value.size() < leastWeightBytes) {
      out << field;
    } else if (path.size() == 1) {
      out << referenceTo(value, file);
    } else {
      std::string inner;
      llvm::raw_string_ostream innerOut(inner);
      if (!copyWithout(path.drop_front(), value, file, innerOut))
        return false;
      llvm::encodeULEB128(tag, out);
      llvm::encodeULEB128(inner.size(), out);
      out << inner;
    }
  }
  return true;
}

} // namespace

bool parseWithoutWeights(llvm::StringRef bytes, llvm::StringRef fileName, onnx::ModelProto &model) {
  std::string light;
  llvm::raw_string_ostream out(light);
  return copyWithout({onnx::ModelProto::kGraphFieldNumber, onnx::GraphProto::kInitializerFieldNumber,
                      onnx::TensorProto::kRawDataFieldNumber},
                     bytes, {bytes, fileName}, out) &&
         model.ParseFromString(light);
}

} // namespace allot::frontend
