#pragma once

#include "runtime/data/Safetensors.h"

#include <gmock/gmock.h>
#include <llvm/Support/FileSystem.h>

#include <fstream>

namespace allot {

/// Gives each test a scratch file.
class DataFixture : public testing::Test {
protected:
  void SetUp() override {
    llvm::SmallString<64> created;
    ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("data", "safetensors", created));
    path = created.str();
  }
  void TearDown() override { std::remove(path.c_str()); }

  template <class T>
  static HostTensor tensor(ElementType type, llvm::SmallVector<int64_t, 4> shape,
                           const std::vector<T> &values) {
    return {type, std::move(shape), Blob::copyOf(values)};
  }
  static HostTensor floats(llvm::SmallVector<int64_t, 4> shape, const std::vector<float> &values) {
    return tensor(ElementType::F32, std::move(shape), values);
  }
  static std::vector<double> valuesOf(const HostTensor &tensor) {
    std::vector<double> values;
    for (int64_t position = 0; position < tensor.elementCount(); ++position)
      values.push_back(tensor.at(position).toReal());
    return values;
  }

  TensorFile save(const TensorMap &tensors) {
    llvm::cantFail(writeSafetensors(tensors, path));
    return llvm::cantFail(TensorFile::open(path, "data"));
  }
  void writeBytes(const std::string &bytes) { std::ofstream(path, std::ios::binary) << bytes; }

  /// The message, which must start with the file's path, without that path.
  std::string messageOf(llvm::Error error) {
    std::string message = llvm::toString(std::move(error));
    EXPECT_THAT(message, testing::StartsWith(path + ": "));
    EXPECT_THAT(message, testing::HasSubstr("\n  fix: "));
    return message.substr(std::min(message.size(), path.size() + 2));
  }

  std::string path;
};

} // namespace allot
