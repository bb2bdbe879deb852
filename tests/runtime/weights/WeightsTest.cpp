#include "runtime/weights/Weights.h"

#include "tests/runtime/data/DataFixture.h"

#include <filesystem>

namespace allot {
namespace {
using testing::StartsWith;

class Weights : public DataFixture {
protected:
  void declare(const std::string &name, VariableRole role = VariableRole::Parameter) {
    plan.variables.push_back({.signature = {name, ElementType::F32, {1}}, .role = role});
  }
  llvm::Error load(const TensorMap &tensors) {
    save(tensors);
    return loadWeights(plan, path);
  }
  double initial(int index) {
    return HostTensor{ElementType::F32, {1}, plan.variables[index].initial}.at(0).real;
  }

  plan::Plan plan;
};

TEST_F(Weights, DropsOnlyALeadingModulePrefix) {
  declare("fc.weight");
  declare("sub.module.bias", VariableRole::Statistic);
  declare("table", VariableRole::Buffer);
  declare("other.num_batches_tracked", VariableRole::Statistic);
  declare("fc.weight.momentum", VariableRole::OptimizerState);
  llvm::cantFail(load({{"module.fc.weight", floats({1}, {1})},
                       {"module.sub.module.bias", tensor<double>(ElementType::F64, {1}, {2})},
                       {"module.sub.num_batches_tracked", tensor<int64_t>(ElementType::I64, {}, {5})}}));
  EXPECT_EQ(initial(0), 1);
  EXPECT_EQ(initial(1), 2);
  EXPECT_TRUE(plan.variables[2].initial.empty());
}

TEST_F(Weights, AFileThatIsCutShortGivesAnErrorAndNoSignal) {
  declare("w");
  llvm::cantFail(load({{"w", floats({1}, {1})}}));
  std::filesystem::resize_file(path, 0);
  EXPECT_THAT(llvm::toString(plan.variables[0].initial.load().takeError()),
              testing::HasSubstr("changed while it was in use"));
}

TEST_F(Weights, KeepsAPrefixThatIsTheModelsOwn) {
  declare("module.w");
  declare("w");
  llvm::cantFail(load({{"module.w", floats({1}, {1})}, {"w", floats({1}, {2})}}));
  EXPECT_EQ(initial(0), 1);
  llvm::cantFail(load({{"module.module.w", floats({1}, {3})}, {"module.w", floats({1}, {4})}}));
  EXPECT_EQ(initial(0), 3);
  EXPECT_EQ(initial(1), 4);
}

TEST_F(Weights, DropsOrAddsOneMoreNameOnlyIfNothingMatchesWithout) {
  declare("model.LayerNorm.weight");
  std::string warning;
  WeightsOptions options{.warn = [&](llvm::StringRef message) { warning = message; }};
  save({{"LayerNorm.gamma", floats({1}, {1})}});
  llvm::cantFail(loadWeights(plan, path, options));
  EXPECT_THAT(warning, testing::EndsWith("after a leading 'model.'"));
  save({{"_orig_mod.bert.model.LayerNorm.weight", floats({1}, {2})}});
  llvm::cantFail(loadWeights(plan, path, options));
  EXPECT_THAT(warning, testing::EndsWith("without the leading '_orig_mod.bert.'"));
  EXPECT_EQ(initial(0), 2);
  EXPECT_THAT(messageOf(load({{"student.model.LayerNorm.weight", floats({1}, {3})},
                              {"teacher.model.LayerNorm.weight", floats({1}, {4})}})),
              StartsWith("the weights do not match the model"));
}

TEST_F(Weights, RefusesTwoValuesForOneTiedWeight) {
  declare("a");
  plan.variables[0].aliases = {"b"};
  EXPECT_THAT(messageOf(load({{"a", floats({1}, {1})}, {"b", floats({1}, {2})}})),
              StartsWith("'a' and 'b' differ, but are one tensor in the model"));
}

TEST_F(Weights, WidensHalfPrecision) {
  declare("a");
  declare("b");
  std::string header = R"({"a":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]},)"
                       R"("b":{"dtype":"F16","shape":[1],"data_offsets":[2,4]}})";
  writeBytes(static_cast<char>(header.size()) + std::string(7, '\0') + header + "\x49\x40\x48\xC2");
  llvm::cantFail(loadWeights(plan, path));
  EXPECT_EQ(initial(0), 3.140625);
  EXPECT_EQ(initial(1), -3.140625);
}

TEST_F(Weights, TellsAModuleNamedOptimizerFromACheckpointsState) {
  declare("optimizer.weight");
  TensorMap tensors{{"optimizer.weight", floats({1}, {1})},
                    {"optimizer.momentum.optimizer.weight", floats({1}, {2})}};
  llvm::cantFail(writeSafetensors(tensors, path, {{"allot.checkpoint", "1"}}));
  llvm::cantFail(loadWeights(plan, path));
  EXPECT_EQ(initial(0), 1);
}

TEST_F(Weights, PassesOverUnknownIntegersOnlyIfTheirShapeGivesThem) {
  declare("a");
  auto loadWith = [&](const std::vector<int64_t> &values) {
    return load({{"a", floats({1}, {1})}, {"table", tensor<int64_t>(ElementType::I64, {2, 2}, values)}});
  };
  EXPECT_EQ(llvm::toString(loadWith({7, 7, 7, 7})), "");
  EXPECT_EQ(llvm::toString(loadWith({0, 1, 0, 1})), "");
  EXPECT_EQ(llvm::toString(loadWith({1, 0, 1, 1})), "");
  EXPECT_THAT(messageOf(loadWith({1, 0, 3, 2})),
              StartsWith("the weights do not match the model: the model has no 'table'"));
}

TEST_F(Weights, RefusesATensorThatTwoShardsHold) {
  declare("a");
  TensorFile first("first"), second("second");
  for (TensorFile *file : {&first, &second})
    file->add("a", "F32", {1}, nullptr);
  EXPECT_THAT(messageOf(loadWeights(plan, WeightFiles{path, {first, second}})),
              StartsWith("'a' is in both first and second"));
}

TEST_F(Weights, RefusesABadIndex) {
  path += ".index.json";
  std::remove(llvm::StringRef(path).drop_back(strlen(".index.json")).str().c_str());
  writeBytes(std::string(100'000, '['));
  EXPECT_THAT(messageOf(loadWeights(plan, path)), StartsWith("this is not an index of safetensors files"));
  writeBytes(R"({"weight_map": {"a": "../a.safetensors"}})");
  EXPECT_THAT(messageOf(loadWeights(plan, path)), StartsWith("it lists a part that is not a file beside it"));
}

TEST_F(Weights, ListsUnmatchedNamesAndChangesNothing) {
  declare("a");
  declare("b");
  HostTensor one = floats({1}, {1});
  EXPECT_THAT(
      messageOf(load({{"a", one}, {"c", one}, {"d", one}})),
      StartsWith("the weights do not match the model: the model has no 'c', 'd'; the file has no 'b'\n"));
  EXPECT_THAT(messageOf(load({{"a", one}, {"b", floats({2}, {1, 2})}})),
              StartsWith("tensor 'b': its shape is [2], but the model's is [1]"));
  EXPECT_TRUE(plan.variables[0].initial.empty());
}

} // namespace
} // namespace allot
