#include "ir/plan/PlanFile.h"

#include "ir/plan/Printer.h"
#include "ir/support/Files.h"
#include "tests/ir/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"

#include <gmock/gmock.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/xxhash.h>

#include <fstream>

namespace allot::test {
namespace {
using namespace plan;
using llvm::support::endian::read64le;
using llvm::support::endian::write64le;
using testing::HasSubstr;

constexpr size_t versionAt = 8, fileBytesAt = 16, descriptionBytesAt = 24, descriptionChecksumAt = 32,
                 checksumAt = 40, headerBytes = 48;

class PlanFileTest : public testing::Test {
protected:
  PlanFileTest() {
    EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("allot-plan", folder));
    path = (folder + "/sample.plan").str();
  }
  ~PlanFileTest() override { EXPECT_FALSE(llvm::sys::fs::remove_directories(folder)); }

  std::string bytesOf(const Plan &plan) const {
    EXPECT_EQ(messageOf(writePlan(plan, path)), "");
    Blob file = must(readFile(path, "plan"));
    return {file.bytes().begin(), file.bytes().end()};
  }
  llvm::Expected<Plan> read(const std::string &bytes) const {
    std::remove(path.c_str());
    std::ofstream(path, std::ios::binary) << bytes;
    return readPlan(path);
  }
  /// Makes the checksums of the header and the description agree with their bytes again.
  static std::string resealed(std::string bytes) {
    write64le(&bytes[fileBytesAt], bytes.size());
    llvm::StringRef description =
        llvm::StringRef(bytes).substr(headerBytes, read64le(&bytes[descriptionBytesAt]));
    write64le(&bytes[descriptionChecksumAt], llvm::xxh3_64bits(description));
    write64le(&bytes[checksumAt], llvm::xxh3_64bits(llvm::StringRef(bytes).take_front(checksumAt)));
    return bytes;
  }
  static std::string textOf(const Plan &plan) {
    std::string text;
    llvm::raw_string_ostream out(text);
    print(plan, out);
    return text;
  }

  llvm::SmallString<128> folder;
  std::string path;
};

TEST_F(PlanFileTest, ReadsBackWhatWasWritten) {
  Plan plan = samplePlan(3);
  plan.precision = Precision::Tf32;
  plan.variables[1].initial = {};
  plan.programs[0].steps[0].scratchBytes = 512;
  plan.programs[1].steps[0].keptBytes = 64;
  std::get<Kernel>(plan.programs[0].steps[1].work).instructions.push_back({.constant = {.real = -0.0}});
  std::string bytes = bytesOf(plan);
  EXPECT_TRUE(isPlanFile(path));

  Plan back = must(readPlan(path));
  EXPECT_THAT(textOf(back), HasSubstr("f32 = -0\n"));
  EXPECT_EQ(textOf(back), textOf(plan));
  EXPECT_EQ(back.report, plan.report);
  EXPECT_EQ(back.controls.at(0).initial, plan.controls.at(0).initial);
  for (size_t index = 0; index < plan.variables.size(); ++index)
    EXPECT_TRUE(back.variables[index].initial == plan.variables[index].initial);
  EXPECT_EQ(bytesOf(back), bytes);
}

TEST_F(PlanFileTest, MapsLargeWeightsAligned) {
  PlanBuilder builder(1, 1);
  builder.variable("odd", {.extents = {3}, .group = {{0}}}, {1, 2, 3});
  builder.variable("large", {.extents = {1 << 16}, .group = {{0}}}, std::vector<float>(1 << 16, 7));
  bytesOf(builder.plan);
  Plan back = must(readPlan(path));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(back.variables[1].initial.bytes().data()) % 64, 0U);
  EXPECT_TRUE(back.variables[1].initial == builder.plan.variables[1].initial);
}

TEST_F(PlanFileTest, RefusesEveryTruncationAndEveryFlippedByte) {
  std::string bytes = bytesOf(samplePlan(2));
  for (size_t position = 0; position < bytes.size(); ++position) {
    std::string expected = path + (position < 8 ? ": this is not an Allot plan" : ": the plan is damaged: ");
    ASSERT_THAT(messageOf(read(bytes.substr(0, position))),
                HasSubstr(expected + (position < 8 ? "" : "it is cut short")));
    std::string flipped = bytes;
    flipped[position] ^= static_cast<char>(1 << position % 8);
    ASSERT_THAT(messageOf(read(flipped)), HasSubstr(expected)) << position;
  }
}

TEST_F(PlanFileTest, SaysWhatIsWrong) {
  std::string bytes = bytesOf(samplePlan(2));
  auto changed = [&](size_t position, char value) {
    return std::string(bytes).replace(position, 1, 1, value);
  };
  EXPECT_THAT(
      messageOf(read(resealed(changed(versionAt, 6)))),
      HasSubstr("the plan has format version 6, and this Allot reads up to version 5\n  fix: upgrade"));
  EXPECT_THAT(messageOf(read(resealed(changed(versionAt, 2)))),
              HasSubstr("version 2, which no release wrote"));
  EXPECT_THAT(messageOf(read(changed(versionAt, 6))), HasSubstr("its header fails its checksum"));
  EXPECT_THAT(messageOf(read(changed(headerBytes + 3, 1))), HasSubstr("its description fails its checksum"));
  EXPECT_THAT(messageOf(read(resealed(changed(headerBytes + 3, 1)))),
              HasSubstr("its description is malformed"));
  EXPECT_THAT(messageOf(read(changed(bytes.size() - 1, 1))), HasSubstr("its weights fail their checksum"));
  EXPECT_THAT(messageOf(read(bytes + "x")), HasSubstr("it is too long"));
  EXPECT_THAT(messageOf(read(resealed(bytes + "x"))), HasSubstr("it goes on after its weights"));
  EXPECT_THAT(messageOf(read(resealed(bytes.substr(0, bytes.size() - 1)))),
              HasSubstr("its weights run past its end"));
  EXPECT_THAT(messageOf(read("name: \"alexnet\"")), HasSubstr("this is not an Allot plan"));
  EXPECT_FALSE(isPlanFile(path));
  EXPECT_FALSE(isPlanFile(folder));
  EXPECT_THAT(messageOf(readPlan(path + "x")), HasSubstr("cannot read the plan"));
  EXPECT_THAT(messageOf(writePlan(samplePlan(1), path + "/inside")), HasSubstr("cannot write"));
}

TEST_F(PlanFileTest, VerifiesADescriptionWhoseChecksumsAgree) {
  std::string bytes = bytesOf(samplePlan(2)), messages;
  for (size_t position = 0; position < read64le(&bytes[descriptionBytesAt]); ++position) {
    std::string flipped = bytes;
    flipped[headerBytes + position] ^= 0x10;
    messages += messageOf(read(resealed(flipped)));
  }
  EXPECT_THAT(messages, HasSubstr("the plan is damaged: a step is of an unknown kind"));
  EXPECT_THAT(messages, HasSubstr("the plan is damaged: a variable's initial value is missing"));
  EXPECT_THAT(messages,
              HasSubstr("the plan is damaged: program 'train' at batch 8: step 0 (matmul 'predict')"));
}

} // namespace
} // namespace allot::test
