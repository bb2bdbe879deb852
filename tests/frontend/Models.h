#pragma once

#include "frontend/Import.h"

#include <gmock/gmock.h>

namespace allot {

/// Writes model files into a folder of the test's own, and imports them.
class ModelTest : public testing::Test {
protected:
  ModelTest();
  ~ModelTest() override;

  /// These give the file's path.
  std::string write(const std::string &name, llvm::StringRef contents) const;
  /// `graph` is ONNX text from the signature on, such as "(float[batch,2] x) => (y) { y = Relu(x) }".
  std::string onnx(const std::string &graph, int opset = 17, const std::string &name = "m") const;
  /// `body` follows the version line.
  std::string layers(const std::string &body, const std::string &name = "m") const;

  /// Fails the test, and throws, if the import does.
  static Module import(const ImportOptions &options);
  static Module import(const std::string &path) { return import({.models = {path}}); }
  /// The message, without the folder. Fails the test unless there is one, with a remedy.
  std::string refusal(const ImportOptions &options) const;
  std::string refusal(const std::string &path) const { return refusal({.models = {path}}); }

  std::string folder;
};

std::string onnxText(const std::string &graph, int opset = 17);

std::vector<Value> nodesOf(const Module &module, llvm::StringRef graph, llvm::StringRef op);
/// Each as "name: type".
std::vector<std::string> inputsOf(const Module &module);
std::vector<std::string> outputsOf(const Module &module);
std::vector<std::string> variablesOf(const Module &module, VariableRole role = VariableRole::Parameter);
std::vector<float> floatsOf(const Blob &data);

} // namespace allot
