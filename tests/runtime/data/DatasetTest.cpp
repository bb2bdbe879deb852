#include "runtime/data/Dataset.h"

#include "tests/runtime/data/DataFixture.h"

namespace allot {
namespace {
using testing::ElementsAre;
using testing::StartsWith;

const plan::Size batchRows = plan::Size::of({});

class Datasets : public DataFixture {
protected:
  Dataset bind(const TensorMap &tensors, llvm::ArrayRef<plan::Signature> inputs) {
    return llvm::cantFail(Dataset::bind(save(tensors), inputs));
  }
  std::string refusal(const TensorMap &tensors, llvm::ArrayRef<plan::Signature> inputs) {
    return messageOf(Dataset::bind(save(tensors), inputs).takeError());
  }
};

std::vector<int64_t> allRows(const Epoch &epoch) {
  std::vector<int64_t> rows;
  for (int64_t index = 0; index < epoch.batchCount(); ++index)
    llvm::append_range(rows, epoch.rowsOf(index));
  return rows;
}

TEST_F(Datasets, CutsEachTensorWhereItsInputHasTheBatch) {
  HostTensor square = floats({3, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8});
  Dataset data = bind({{"x", square},
                       {"state", square},
                       {"mask", square},
                       {"pairs", square},
                       {"flat", floats({6}, {0, 1, 2, 3, 4, 5})},
                       {"hollow", floats({0, 3}, {})},
                       {"unused", floats({1}, {0})}},
                      {{"x", ElementType::F32, {batchRows, 3}},
                       {"state", ElementType::I64, {3, batchRows}},
                       {"mask", ElementType::F32, {3, 3}},
                       {"pairs", ElementType::F32, {batchRows, batchRows}},
                       {"flat", ElementType::F32, {batchRows * 2}},
                       {"hollow", ElementType::F32, {0, batchRows}}});
  EXPECT_EQ(data.rowCount(), 3);
  TensorMap tensors = llvm::cantFail(data.batch({2, 0}));
  EXPECT_EQ(tensors.size(), 6);
  EXPECT_THAT(valuesOf(tensors["x"]), ElementsAre(6, 7, 8, 0, 1, 2));
  EXPECT_EQ(tensors["state"].typeStr(), "i64[3,2]");
  EXPECT_THAT(valuesOf(tensors["state"]), ElementsAre(2, 0, 5, 3, 8, 6));
  EXPECT_EQ(valuesOf(tensors["mask"]), valuesOf(square));
  EXPECT_THAT(valuesOf(tensors["pairs"]), ElementsAre(8, 6, 2, 0));
  EXPECT_THAT(valuesOf(tensors["flat"]), ElementsAre(4, 5, 0, 1));
  EXPECT_EQ(tensors["hollow"].typeStr(), "f32[0,2]");
}

TEST_F(Datasets, IsOneRowWithoutABatchAxis) {
  EXPECT_EQ(bind({{"x", floats({2}, {1, 2})}}, {{"x", ElementType::F32, {2}}}).rowCount(), 1);
}

TEST_F(Datasets, AddsAndDropsTrailingAxesOfOne) {
  Dataset data = bind({{"a", floats({2}, {1, 2})}, {"b", floats({2, 1}, {3, 4})}},
                      {{"a", ElementType::F32, {batchRows, 1}}, {"b", ElementType::I64, {batchRows}}});
  TensorMap tensors = llvm::cantFail(data.batch({1}));
  EXPECT_EQ(tensors["a"].typeStr(), "f32[1,1]");
  EXPECT_EQ(tensors["b"].typeStr(), "i64[1]");
  EXPECT_THAT(valuesOf(tensors["b"]), ElementsAre(4));
}

TEST_F(Datasets, ReadsOnlyTheRowsThatAreNeeded) {
  Dataset data = bind({{"x", floats({4}, {1, 2, 3, 4})}}, {{"x", ElementType::F32, {batchRows}}});
  TensorMap tensors = llvm::cantFail(data.batch({3, 2, 1, 0}, {.begin = 1, .end = 3}));
  EXPECT_THAT(valuesOf(tensors["x"]), ElementsAre(0, 3, 2, 0));
}

TEST_F(Datasets, ReportsALargeFileThatIsCutShortWhileInUse) {
  constexpr int64_t rows = 2 << 20;
  Dataset data =
      bind({{"x", floats({rows}, std::vector<float>(rows, 7))}}, {{"x", ElementType::F32, {batchRows}}});
  EXPECT_THAT(valuesOf(llvm::cantFail(data.batch({rows - 1}))["x"]), ElementsAre(7));
  writeBytes("");
  EXPECT_THAT(messageOf(data.batch({rows - 1}).takeError()),
              StartsWith("the file was changed while it was in use"));
}

TEST_F(Datasets, RefusesTensorsThatDoNotFit) {
  TensorMap tensors = {
      {"x", floats({2, 2}, {1, 2, 3, 4})}, {"y", floats({4}, {1, 2, 3, 4})}, {"none", floats({0}, {})}};
  EXPECT_THAT(
      refusal(tensors, {{"x", ElementType::F32, {batchRows, 3}}}),
      StartsWith("tensor 'x': its shape is [2,2], but the model takes [B,3], where B counts the rows"));
  EXPECT_THAT(refusal(tensors, {{"x", ElementType::F32, {4}}}),
              StartsWith("tensor 'x': its shape is [2,2], but the model takes [4]\n"));
  EXPECT_THAT(
      refusal(tensors, {{"x", ElementType::F32, {batchRows, 2}}, {"y", ElementType::F32, {batchRows}}}),
      StartsWith("tensor 'y' has 4 rows, but 'x' has 2"));
  EXPECT_THAT(refusal(tensors, {{"none", ElementType::F32, {batchRows}}}),
              StartsWith("tensor 'none' has no rows"));
  EXPECT_THAT(refusal(tensors, {{"y", ElementType::F32, {batchRows * batchRows}}}),
              testing::HasSubstr("cannot be cut into rows"));
}

TEST(Epoch, KeepsAShortLastBatchAndEveryRowOnce) {
  Epoch epoch(29, 8);
  ASSERT_EQ(epoch.batchCount(), 4);
  EXPECT_THAT(epoch.rowsOf(3), ElementsAre(24, 25, 26, 27, 28));
  std::vector<int64_t> inOrder = allRows(epoch);
  epoch.shuffle(1, 0);
  EXPECT_NE(allRows(epoch), inOrder);
  EXPECT_THAT(allRows(epoch), testing::UnorderedElementsAreArray(inOrder));
}

TEST(Epoch, OrderDependsOnSeedAndNumberAlone) {
  Epoch epoch(8, 3), other(8, 5);
  epoch.shuffle(7, 2);
  EXPECT_THAT(allRows(epoch), ElementsAre(0, 5, 3, 4, 6, 2, 1, 7));
  for (auto [seed, number] : {std::pair<uint64_t, uint64_t>{7, 3}, {8, 2}, {7 + (1ULL << 32), 2}}) {
    other.shuffle(seed, number);
    EXPECT_NE(allRows(other), allRows(epoch));
  }
  other.shuffle(7, 2);
  EXPECT_EQ(allRows(other), allRows(epoch));
}

} // namespace
} // namespace allot
