#include "ir/support/FileCache.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace allot::test {
namespace {

TEST(FileCache, DropsWhatWasReadLongestAgoOnceItIsFull) {
  std::filesystem::path folder = testing::TempDir() + "allot-cache-" + std::to_string(getpid());
  std::filesystem::create_directories(folder);
  // The files are sparse, so they take no room.
  auto addFile = [&](const char *name, time_t daysUnread, int64_t sizeBytes = 600 << 20) {
    time_t lastRead = time(nullptr) - (daysUnread * 24 * 3600);
    std::ofstream(folder / name).close();
    std::filesystem::resize_file(folder / name, sizeBytes);
    std::array<timespec, 2> times{{{.tv_sec = lastRead}, {.tv_sec = lastRead}}};
    ASSERT_EQ(utimensat(AT_FDCWD, (folder / name).c_str(), times.data(), 0), 0);
  };
  addFile("not-ours", 100);
  addFile("llvmcache-old", 2);
  addFile("llvmcache-recent", 1);

  FileCache cache(folder.string());
  cache.save("new", "contents");
  EXPECT_EQ(cache.find("new"), "contents");
  EXPECT_FALSE(exists(folder / "llvmcache-old"));
  EXPECT_TRUE(exists(folder / "llvmcache-recent"));
  EXPECT_TRUE(exists(folder / "not-ours"));

  addFile("llvmcache-expired", 31, 1);
  std::filesystem::remove(folder / "llvmcache.timestamp");
  cache.save("newer", "contents");
  EXPECT_FALSE(exists(folder / "llvmcache-expired"));
  EXPECT_TRUE(exists(folder / "llvmcache-recent"));
  std::filesystem::remove_all(folder);
}

} // namespace
} // namespace allot::test
