#include "tests/frontend/Models.h"

#include "ir/graph/Op.h"

#include <llvm/Support/FileSystem.h>

#include <filesystem>
#include <fstream>

namespace allot {

ModelTest::ModelTest() {
  llvm::SmallString<128> path;
  EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("allot-frontend", path));
  folder = path.str();
}

ModelTest::~ModelTest() { std::filesystem::remove_all(folder); }

std::string ModelTest::write(const std::string &name, llvm::StringRef contents) const {
  std::filesystem::path path = folder + "/" + name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents.str();
  return path;
}

std::string onnxText(const std::string &graph, int opset) {
  return R"(<ir_version: 10, opset_import: ["" : )" + std::to_string(opset) + R"(, "local" : 1]> main )" +
         graph;
}

std::string ModelTest::onnx(const std::string &graph, int opset, const std::string &name) const {
  return write(name + ".onnxtxt", onnxText(graph, opset));
}

std::string ModelTest::layers(const std::string &body, const std::string &name) const {
  return write(name + ".pbtxt", "version: 1\n" + body);
}

Module ModelTest::import(const ImportOptions &options) {
  llvm::Expected<Module> module = importModels(options);
  if (!module)
    throw std::runtime_error(llvm::toString(module.takeError()));
  return std::move(*module);
}

std::string ModelTest::refusal(const ImportOptions &options) const {
  std::string message = llvm::toString(importModels(options).takeError());
  EXPECT_THAT(message, testing::HasSubstr("\n  fix: "));
  for (size_t at = 0; (at = message.find(folder + "/")) != std::string::npos;)
    message.erase(at, folder.size() + 1);
  return message;
}

std::vector<Value> nodesOf(const Module &module, llvm::StringRef graph, llvm::StringRef op) {
  std::vector<Value> found;
  for (const auto &node : module.findGraph(graph)->nodes)
    if (node->op->name == op)
      found.push_back(node.get());
  return found;
}

std::vector<std::string> inputsOf(const Module &module) {
  std::vector<std::string> found;
  for (Value input : module.findGraph(inferProgram)->inputs())
    found.push_back(input->symbol().str() + ": " + input->type.str());
  return found;
}

std::vector<std::string> outputsOf(const Module &module) {
  std::vector<std::string> found;
  for (const GraphOutput &output : module.findGraph(inferProgram)->outputs)
    found.push_back(output.name + ": " + output.value->type.str());
  return found;
}

std::vector<std::string> variablesOf(const Module &module, VariableRole role) {
  std::vector<std::string> found;
  for (const Variable &variable : module.variables())
    if (variable.role == role)
      found.push_back(variable.name + ": " + variable.type.str());
  return found;
}

std::vector<float> floatsOf(const Blob &data) {
  std::vector<float> values(data.size() / sizeof(float));
  llvm::copy(data.bytes(), reinterpret_cast<uint8_t *>(values.data()));
  return values;
}

} // namespace allot
