#include "tests/cuda_double/core/Image.h"

#include "tests/cuda_double/core/Breach.h"

#include <cstring>
#include <map>
#include <mutex>

namespace allot::cuda_double {

static constexpr std::string_view magic = "allot-cuda-double ";

std::string Image::encode() const {
  return text(magic, isPtx, " ", architecture, " ", std::hash<std::string>()(source), "\n", source);
}

std::optional<Image> Image::decode(const char *bytes) {
  if (!bytes || std::strncmp(bytes, magic.data(), magic.size()) != 0)
    return std::nullopt;
  const char *lineEnd = std::strchr(bytes, '\n');
  if (!lineEnd)
    return std::nullopt;
  Image image{.source = lineEnd + 1};
  std::istringstream(std::string(bytes + magic.size(), lineEnd)) >> image.isPtx >> image.architecture;
  return image.encode() == bytes ? std::optional(image) : std::nullopt;
}

bool Image::runsOn(int deviceArchitecture) const {
  return architecture <= deviceArchitecture && (isPtx || architecture / 10 == deviceArchitecture / 10);
}

const test::HostKernels *compileForHost(const std::string &source, std::string &log) {
  struct Compiled {
    std::once_flag once;
    std::unique_ptr<test::HostKernels> kernels;
    std::string log;
  };
  static std::mutex lock;
  static auto *bySource = new std::map<std::string, Compiled>;
  std::unique_lock guard(lock);
  Compiled &compiled = (*bySource)[source];
  guard.unlock();
  std::call_once(compiled.once, [&] { compiled.kernels = test::HostKernels::compile(source, compiled.log); });
  log = compiled.log;
  return compiled.kernels.get();
}

} // namespace allot::cuda_double
