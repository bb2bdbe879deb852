// The entry point of each fuzzer. The build names its target.
#include "tests/fuzz/Targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's hook.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  allot::fuzz::ALLOT_FUZZ_TARGET({data, size});
  return 0;
}
