#include "runtime/cuda/Log.h"

#include <cstdlib>
#include <fstream>

namespace allot::cuda {

static const char *logPath() { return std::getenv("ALLOT_CUDA_LOG"); }

bool isLogging() { return logPath() != nullptr; }

void logChoice(const std::string &line) {
  // One write for each line keeps those of different threads and processes whole.
  if (isLogging())
    std::ofstream(logPath(), std::ios::app) << line + "\n";
}

} // namespace allot::cuda
