#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace allot::cuda_double {

enum class Links { None, Pcie, NvLink, NvSwitch };

/// The machine that the environment describes. A bad value ends the process.
struct Settings {
  Settings();

  int gpuCount;
  /// The GPU behind each device ordinal.
  std::vector<int> visibleGpus;
  /// By GPU.
  std::vector<size_t> memoryBytes;
  /// As in sm_90.
  int architecture;
  Links links;
  uint64_t seed;
  /// How long a blocking call waits for other threads before it is called a deadlock.
  int patienceMilliseconds;
};

/// A list of `name` and `name=number:number`. A bad list ends the process.
class Faults {
public:
  explicit Faults(const char *list);

  /// Counts an occasion for `name=N`, and says whether it is the N-th. Without N, every occasion is.
  bool strikes(const std::string &name);
  /// Counts an occasion for `name=DEVICE:N`, and says whether it is that device's N-th or later.
  bool strikesDevice(const std::string &name, int device);
  /// Whether the list has `name=FROM:TO`.
  bool strikesLink(const std::string &name, int from, int to);
  long firedCount(const std::string &name) const;

private:
  struct Fault {
    std::vector<long> numbers;
    long occasions = 0, fired = 0;
  };
  template <typename Test> bool strikesIf(const std::string &name, Test test);

  std::multimap<std::string, Fault> faults;
};

inline constexpr const char *gpuName = "Allot CUDA double";

/// The PCI bus of a GPU. Its domain, device and function are 0.
constexpr int pciBus(int gpu) { return 0x1A + 0x10 * gpu; }

} // namespace allot::cuda_double
