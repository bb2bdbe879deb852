#include "tests/runtime/data/DataFixture.h"

#include <cmath>
#include <sstream>

namespace allot {
namespace {
using namespace std::string_literals;
using testing::ElementsAre;
using testing::StartsWith;

class Safetensors : public DataFixture {
protected:
  static std::string fileOf(const std::string &header, const std::string &payload) {
    uint64_t length = header.size();
    return std::string(reinterpret_cast<const char *>(&length), sizeof(length)) + header + payload;
  }
  llvm::Expected<HostTensor> readAs(const std::string &type, int count, const std::string &payload,
                                    ElementType wanted) {
    writeBytes(fileOf(R"({"x":{"dtype":")" + type + R"(","shape":[)" + std::to_string(count) +
                          R"(],"data_offsets":[0,)" + std::to_string(payload.size()) + "]}}",
                      payload));
    ALLOT_ASSIGN(TensorFile file, TensorFile::open(path, "data"));
    ALLOT_ASSIGN(StoredTensor stored, file.get("x", wanted));
    return stored.as(wanted);
  }
  std::vector<double> converted(const std::string &type, int count, const std::string &payload,
                                ElementType wanted) {
    return valuesOf(llvm::cantFail(readAs(type, count, payload, wanted)));
  }
  std::string refusalOf(const std::string &bytes) {
    writeBytes(bytes);
    return messageOf(TensorFile::open(path, "data").takeError());
  }
  std::string savedBytes() { return (std::stringstream() << std::ifstream(path).rdbuf()).str(); }
};

TEST_F(Safetensors, RoundTripsEveryTypeAndScalarsAndEmptyTensors) {
  TensorMap tensors = {{R"(a "quoted" [[name]]\)", floats({2, 2}, {1, -2, 3.5, 4})},
                       {"scalar", tensor<double>(ElementType::F64, {}, {0.1})},
                       {"empty", floats({3, 0}, {})},
                       {"i32", tensor<int32_t>(ElementType::I32, {1}, {-7})},
                       {"i64", tensor<int64_t>(ElementType::I64, {1}, {INT64_MIN})},
                       {"u8", tensor<uint8_t>(ElementType::U8, {3}, {0, 128, 255})},
                       {"bool", tensor<uint8_t>(ElementType::Bool, {2}, {1, 0})}};
  TensorFile file = save(tensors);
  EXPECT_EQ(file.shapes().size(), tensors.size());
  for (const auto &[name, written] : tensors) {
    HostTensor read = llvm::cantFail(file.get(name, written.type)).as(written.type);
    EXPECT_EQ(read.typeStr(), written.typeStr());
    EXPECT_TRUE(read.data == written.data) << name;
  }
  EXPECT_TRUE(save({}).shapes().empty());
}

TEST_F(Safetensors, WritesWidestFirstAfterAPaddedHeader) {
  save({{"a", tensor<uint8_t>(ElementType::U8, {1}, {9})}, {"b", floats({}, {2})}});
  EXPECT_EQ(savedBytes(), fileOf(R"({"a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                                 R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}       )",
                                 "\0\0\0\x40\x09"s));
}

TEST_F(Safetensors, KeepsTheOldFileWhenANameCannotBeWritten) {
  writeBytes("old");
  for (const char *name : {"__metadata__", "\xff"})
    EXPECT_THAT(messageOf(writeSafetensors({{name, floats({}, {1})}}, path)),
                testing::HasSubstr("safetensors does not allow this name"));
  EXPECT_EQ(savedBytes(), "old");
}

TEST_F(Safetensors, ConvertsWhereNoValueIsLost) {
  EXPECT_THAT(converted("F16", 4, "\x00\x3c\x00\xc1\x01\x00\x00\x7c"s, ElementType::F32),
              ElementsAre(1, -2.5, 0x1p-24, INFINITY));
  EXPECT_THAT(converted("BF16", 2, "\x80\x3f\x20\xc0"s, ElementType::F32), ElementsAre(1, -2.5));
  EXPECT_THAT(converted("I8", 2, "\x9c\x05"s, ElementType::I64), ElementsAre(-100, 5));
  EXPECT_THAT(converted("I16", 1, "\x00\x80"s, ElementType::I32), ElementsAre(-32768));
  EXPECT_THAT(converted("U8", 1, "\xff"s, ElementType::F32), ElementsAre(255));
  EXPECT_THAT(converted("F32", 1, "\0\0\x40\x40"s, ElementType::I64), ElementsAre(3));
  EXPECT_THAT(converted("F64", 1, "\0\0\0\0\0\0\xf8\x3f"s, ElementType::F32), ElementsAre(1.5));
  EXPECT_THAT(converted("BOOL", 2, "\x00\x01"s, ElementType::F32), ElementsAre(0, 1));
  EXPECT_THAT(llvm::cantFail(readAs("BOOL", 2, "\x00\x07"s, ElementType::Bool)).data.bytes(),
              ElementsAre(0, 1));
}

TEST_F(Safetensors, RefusesValuesThatTheTypeCannotHold) {
  EXPECT_EQ(messageOf(readAs("F32", 1, "\0\0\xc0\x3f"s, ElementType::I64).takeError()),
            "tensor 'x': it holds 1.5, but the model takes i64 values here\n  fix: save it as I64");
  EXPECT_THAT(messageOf(readAs("F32", 1, "\0\0\xc0\x7f"s, ElementType::I64).takeError()),
              StartsWith("tensor 'x': it holds nan"));
  EXPECT_THAT(messageOf(readAs("F32", 1, "\0\0\0\x5f"s, ElementType::I64).takeError()),
              StartsWith("tensor 'x': it holds 9.22337204e+18"));
  EXPECT_THAT(messageOf(readAs("I64", 1, "\0\0\0\x80\0\0\0\0"s, ElementType::I32).takeError()),
              StartsWith("tensor 'x': it holds 2147483648"));
  EXPECT_THAT(messageOf(readAs("I8", 1, "\xff"s, ElementType::U8).takeError()),
              StartsWith("tensor 'x': it holds -1"));
  EXPECT_THAT(messageOf(readAs("U8", 1, "\x02"s, ElementType::Bool).takeError()),
              StartsWith("tensor 'x': it holds 2"));
  EXPECT_THAT(messageOf(readAs("F8_E4M3", 1, "\x02"s, ElementType::F32).takeError()),
              StartsWith("tensor 'x': the type F8_E4M3 is not supported"));
}

TEST_F(Safetensors, ListsWhatAFileHoldsWhenATensorIsMissing) {
  TensorMap tensors;
  EXPECT_THAT(messageOf(save(tensors).get("x", ElementType::F32).takeError()),
              StartsWith("there is no tensor 'x'; the file holds none"));
  for (char name = 'a'; name <= 'n'; ++name)
    tensors[{name}] = floats({}, {0});
  EXPECT_THAT(messageOf(save(tensors).get("x", ElementType::F32).takeError()),
              testing::ContainsRegex("holds 'a', 'b', .*'l' and 2 more"));
}

TEST_F(Safetensors, SkipsMetadata) {
  writeBytes(fileOf(R"({"__metadata__":{"format":"pt"}})", ""));
  EXPECT_TRUE(llvm::cantFail(TensorFile::open(path, "data")).shapes().empty());
}

TEST_F(Safetensors, RefusesDamagedHeaders) {
  EXPECT_THAT(refusalOf(""), StartsWith("this is not a safetensors file"));
  EXPECT_THAT(refusalOf("label,pixel0,pixel1\n"), StartsWith("this is not a safetensors file"));
  EXPECT_THAT(refusalOf(std::string(8, '\xff') + "{}"),
              StartsWith("the file is cut short, inside its header"));
  EXPECT_THAT(refusalOf(fileOf("", "{}")), StartsWith("the header is damaged"));
  EXPECT_THAT(refusalOf(fileOf(R"({"x":)", "")), StartsWith("the header is damaged"));
  EXPECT_THAT(refusalOf(fileOf(R"({"x":)" + std::string(1 << 20, '['), "")),
              StartsWith("the header is damaged: it nests too deeply"));
}

TEST_F(Safetensors, ChecksEveryOffsetAndSize) {
  auto refusal = [&](const std::string &shape, const std::string &offsets) {
    return refusalOf(fileOf(
        R"({"x":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}", "12345678"));
  };
  for (const char *offsets : {"[-4,4]", "[8,0]", "[0]", "[0,8.5]", "[0,18446744073709551615]", "null"})
    EXPECT_THAT(refusal("[2]", offsets), StartsWith("tensor 'x': its entry lacks a valid")) << offsets;
  EXPECT_THAT(refusal("[-1,-2]", "[0,8]"), StartsWith("tensor 'x': its entry lacks a valid"));
  EXPECT_THAT(refusalOf(fileOf(R"({"x":3})", "")), StartsWith("tensor 'x': its entry lacks a valid"));
  EXPECT_THAT(refusal("[2]", "[4,12]"), StartsWith("tensor 'x': the file is cut short"));
  EXPECT_THAT(refusal("[3]", "[0,8]"), StartsWith("tensor 'x': F32[3] cannot be 8 bytes"));
  EXPECT_THAT(refusal("[4611686018427387906]", "[0,8]"), testing::HasSubstr("cannot be 8 bytes"));
}

} // namespace
} // namespace allot
