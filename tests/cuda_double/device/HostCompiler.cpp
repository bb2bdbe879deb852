#include "tests/cuda_double/device/HostCompiler.h"

#include <fcntl.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace allot::test {
namespace {

/// Compiling takes longer than running for most kernels under test, so these are chosen for compile time.
constexpr llvm::StringLiteral flags =
    "-std=c++17 -O0 -pipe -shared -fPIC -nostdinc -nostdlib -fno-use-linker-plugin -Wl,-Bsymbolic -s "
    "-fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables -fno-stack-protector -ffp-contract=off";

/// Whether the command ran and succeeded. What it prints goes to `logPath`.
bool runCommand(std::vector<std::string> words, const std::string &logPath) {
  std::vector<char *> arguments;
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, logPath.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   0644);
  pid_t child = 0;
  int status = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status != 0)
    return false;
  while (waitpid(child, &status, 0) < 0)
    if (errno != EINTR)
      return false;
  return status == 0;
}

} // namespace

std::string compileSharedObject(const std::string &source, std::string &log) {
  llvm::XXH128_hash_t digest =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(ALLOT_HOST_COMPILER_VERSION + flags.str() + source));
  std::string stem =
      ALLOT_HOST_KERNEL_CACHE "/" + llvm::utohexstr(digest.high64) + "-" + llvm::utohexstr(digest.low64);
  std::string path = stem + ".so";
  std::error_code failure;
  if (std::filesystem::exists(path, failure))
    return path;

  std::filesystem::create_directories(ALLOT_HOST_KERNEL_CACHE, failure);
  std::string own = stem + "-" + std::to_string(gettid());
  std::ofstream(own + ".cpp") << source;
  std::vector<std::string> words = {ALLOT_HOST_COMPILER, own + ".cpp", "-o", own + ".so"};
  for (llvm::StringRef flag : llvm::split(flags, ' '))
    words.push_back(flag.str());
  if (runCommand(words, own + ".log")) {
    std::filesystem::rename(own + ".so", path, failure);
  } else {
    std::ifstream messages(own + ".log");
    log = ALLOT_HOST_COMPILER " failed in " ALLOT_HOST_KERNEL_CACHE "\n" +
          std::string(std::istreambuf_iterator<char>(messages), {});
    path.clear();
  }
  for (const char *suffix : {".cpp", ".log", ".so"})
    std::filesystem::remove(own + suffix, failure);
  return path;
}

} // namespace allot::test
