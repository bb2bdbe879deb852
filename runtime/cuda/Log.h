#pragma once

#include <string>

namespace allot::cuda {

/// Appends a line to the file that `ALLOT_CUDA_LOG` names, if it is set. Thread-safe.
void logChoice(const std::string &line);
bool isLogging();

} // namespace allot::cuda
