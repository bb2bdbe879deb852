#include "tests/cuda_double/core/Settings.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <sstream>

namespace allot::cuda_double {

[[noreturn]] static void refuse(const std::string &name, const std::string &value, const char *expected) {
  std::fprintf(stderr, "cuda-double: %s has '%s'; it takes %s\n", name.c_str(), value.c_str(), expected);
  std::_Exit(2);
}

static std::vector<std::string> split(const std::string &list, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(list);
  for (std::string part; std::getline(stream, part, separator);)
    parts.push_back(part);
  return parts;
}

static std::optional<long> parseCount(const std::string &digits) {
  long value = 0;
  const char *end = digits.data() + digits.size();
  auto parsed = std::from_chars(digits.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || value < 0)
    return std::nullopt;
  return value;
}

static std::string variable(const char *name, const char *otherwise) {
  const char *value = std::getenv(name);
  return value && *value ? value : otherwise;
}

static long countVariable(const char *name, const char *otherwise) {
  std::optional<long> value = parseCount(variable(name, otherwise));
  if (!value)
    refuse(name, variable(name, otherwise), "a whole number");
  return *value;
}

/// As in CUDA, the list ends at its first invalid entry, and a repeated entry hides every GPU.
static std::vector<int> readVisibleGpus(int gpuCount) {
  std::vector<int> gpus;
  const char *list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list) {
    gpus.resize(gpuCount);
    std::iota(gpus.begin(), gpus.end(), 0);
    return gpus;
  }
  for (const std::string &entry : split(list, ',')) {
    std::optional<long> gpu = parseCount(entry);
    if (!gpu || *gpu >= gpuCount)
      break;
    if (std::ranges::count(gpus, *gpu))
      return {};
    gpus.push_back(*gpu);
  }
  return gpus;
}

static std::vector<size_t> readMemory(int gpuCount) {
  const char *name = "ALLOT_DOUBLE_MEMORY_MIB";
  std::vector<size_t> sizes;
  for (const std::string &entry : split(variable(name, "16384"), ',')) {
    std::optional<long> mebibytes = parseCount(entry);
    if (!mebibytes)
      refuse(name, entry, "whole numbers, separated by commas");
    sizes.push_back(static_cast<size_t>(*mebibytes) << 20);
  }
  sizes.resize(gpuCount, static_cast<size_t>(sizes.back()));
  return sizes;
}

static Links readLinks() {
  const char *name = "ALLOT_DOUBLE_LINKS";
  const std::map<std::string, Links> kinds = {
      {"none", Links::None}, {"pcie", Links::Pcie}, {"nvlink", Links::NvLink}, {"nvswitch", Links::NvSwitch}};
  auto kind = kinds.find(variable(name, "pcie"));
  if (kind == kinds.end())
    refuse(name, variable(name, ""), "none, pcie, nvlink or nvswitch");
  return kind->second;
}

Settings::Settings()
    : gpuCount(countVariable("ALLOT_DOUBLE_GPUS", "1")),
      architecture(countVariable("ALLOT_DOUBLE_ARCH", "90")), links(readLinks()),
      seed(countVariable("ALLOT_DOUBLE_SEED", "1")),
      patienceMilliseconds(countVariable("ALLOT_DOUBLE_PATIENCE_MS", "10000")) {
  if (gpuCount < 1 || gpuCount > 8)
    refuse("ALLOT_DOUBLE_GPUS", std::to_string(gpuCount), "1 to 8");
  visibleGpus = readVisibleGpus(gpuCount);
  memoryBytes = readMemory(gpuCount);
}

Faults::Faults(const char *list) {
  // The least and the most numbers that each takes.
  const std::map<std::string, std::pair<size_t, size_t>> known = {{"no-driver", {0, 0}},
                                                                  {"old-driver", {0, 0}},
                                                                  {"no-nvml", {0, 0}},
                                                                  {"fail-malloc", {0, 1}},
                                                                  {"fail-host-alloc", {0, 1}},
                                                                  {"init-fails", {1, 2}},
                                                                  {"init-hangs", {1, 2}},
                                                                  {"in-progress", {0, 1}},
                                                                  {"dead-rank", {1, 2}},
                                                                  {"hung-link", {2, 2}},
                                                                  {"zero-link", {2, 2}},
                                                                  {"no-engines", {0, 1}},
                                                                  {"no-fused-engines", {0, 1}},
                                                                  {"no-attention-engines", {0, 1}},
                                                                  {"slow-first-algorithm", {0, 0}},
                                                                  {"nccl-2.30", {0, 0}},
                                                                  {"no-mode-a-engines", {0, 1}},
                                                                  {"no-algorithms", {0, 1}},
                                                                  {"no-epilogue-algorithms", {0, 1}},
                                                                  {"relu-drops-nan", {0, 0}},
                                                                  {"fail-launch", {1, 2}},
                                                                  {"drop-wait", {0, 1}},
                                                                  {"swap-ld", {0, 1}},
                                                                  {"foreign-pointer", {0, 1}},
                                                                  {"reorder-collectives", {1, 2}}};
  auto refuseEntry = [](const std::string &entry) {
    refuse("the list of faults", entry, "the forms in docs/cuda.md");
  };
  for (const std::string &entry : split(list ? list : "", ',')) {
    size_t equals = entry.find('=');
    Fault fault;
    for (const std::string &digits :
         split(equals == std::string::npos ? "" : entry.substr(equals + 1), ':')) {
      std::optional<long> number = parseCount(digits);
      if (!number)
        refuseEntry(entry);
      fault.numbers.push_back(*number);
    }
    auto form = known.find(entry.substr(0, equals));
    if (form == known.end() || fault.numbers.size() < form->second.first ||
        fault.numbers.size() > form->second.second)
      refuseEntry(entry);
    faults.emplace(form->first, fault);
  }
}

template <typename Test> bool Faults::strikesIf(const std::string &name, Test test) {
  bool struck = false;
  for (auto [it, end] = faults.equal_range(name); it != end; ++it)
    if (test(it->second)) {
      ++it->second.fired;
      struck = true;
    }
  return struck;
}

bool Faults::strikes(const std::string &name) {
  return strikesIf(
      name, [](Fault &fault) { return fault.numbers.empty() || ++fault.occasions == fault.numbers[0]; });
}

bool Faults::strikesDevice(const std::string &name, int device) {
  return strikesIf(name, [&](Fault &fault) {
    return fault.numbers[0] == device && (fault.numbers.size() == 1 || ++fault.occasions >= fault.numbers[1]);
  });
}

bool Faults::strikesLink(const std::string &name, int from, int to) {
  return strikesIf(name, [&](Fault &fault) { return fault.numbers[0] == from && fault.numbers[1] == to; });
}

long Faults::firedCount(const std::string &name) const {
  long count = 0;
  for (auto [it, end] = faults.equal_range(name); it != end; ++it)
    count += it->second.fired;
  return count;
}

} // namespace allot::cuda_double
