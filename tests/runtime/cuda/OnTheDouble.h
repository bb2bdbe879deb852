#pragma once

#include "tests/cuda_double/Control.h"
#include "tests/ir/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"

#include <gmock/gmock.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

namespace allot::test {

/// Starts each test on a fresh machine of eight GPUs, which must see no breach and get all of its memory
/// back.
class OnTheDouble : public testing::Test {
protected:
  void SetUp() override { allotDoubleReset(); }

  void TearDown() override {
    EXPECT_STREQ(allotDoubleClaimBreaches(), "");
    if (!leavesADeviceBehind) {
      EXPECT_EQ(allotDoubleLiveBytes(), 0);
    }
    for (const auto &[name, value] : saved)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    if (!logPath.empty()) {
      EXPECT_FALSE(llvm::sys::fs::remove(logPath));
    }
    if (!cacheFolder.empty()) {
      EXPECT_FALSE(llvm::sys::fs::remove_directories(cacheFolder));
    }
  }

  /// For this test. No session may be open.
  void setVariable(const std::string &name, const std::string &value) {
    const char *old = std::getenv(name.c_str());
    saved.try_emplace(name, old ? std::optional<std::string>(old) : std::nullopt);
    setenv(name.c_str(), value.c_str(), 1);
    allotDoubleReset();
  }

  void useEmptyCache() {
    ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("allot-cache", cacheFolder));
    setVariable("ALLOT_CACHE_DIR", cacheFolder.str().str());
  }

  /// Has the backend log its choices, for `log` to read.
  void startLog() {
    ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("allot-cuda", "log", logPath));
    setVariable("ALLOT_CUDA_LOG", logPath.str().str());
  }
  std::string log() const { return (*llvm::MemoryBuffer::getFile(logPath))->getBuffer().str(); }

  static std::string failureToOpen(plan::Plan plan, double deadlineSeconds = 60) {
    return messageOf(Session::open(std::make_shared<plan::Plan>(std::move(plan)),
                                   {.backend = "cuda", .deadlineSeconds = deadlineSeconds}));
  }

  static double lossOf(Session &session, int64_t rows = 8) {
    return valuesOf(must(session.run("train", trainingBatch(rows))).at("loss")).front();
  }

  /// Counts calls from now on.
  struct Counter {
    const char *function;
    long before = allotDoubleCalls(function);
    long operator()() const { return allotDoubleCalls(function) - before; }
  };

  llvm::SmallString<128> cacheFolder, logPath;
  bool leavesADeviceBehind = false;

private:
  std::map<std::string, std::optional<std::string>> saved;
};

/// `samplePlan` on these GPUs.
inline plan::Plan samplePlanOn(const std::vector<int> &ordinals) {
  plan::Plan plan = samplePlan(static_cast<int>(ordinals.size()));
  plan.deviceOrdinals = ordinals;
  return plan;
}

} // namespace allot::test
