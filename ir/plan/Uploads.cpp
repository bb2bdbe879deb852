#include "ir/plan/Uploads.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace allot::plan {

int64_t uploadBytesOf(const Plan &plan, int device) {
  if (plan.backend != "cuda")
    return 0;
  constexpr int64_t mostBytes = 256 << 20;
  int64_t largest = 0;
  for (const Program &program : plan.programs) {
    int64_t sum = 0;
    for (const Input &input : program.inputs)
      for (const Distributed &copy : input.copies)
        if (int64_t sizeBytes = plan.buffer(program, copy.buffer).onDevice[device].sizeBytes;
            uploadsAhead(sizeBytes) && sizeBytes <= mostBytes)
          sum += static_cast<int64_t>(llvm::alignTo(sizeBytes, bufferAlignment));
    largest = std::max(largest, std::min(sum, mostBytes));
  }
  return largest;
}

} // namespace allot::plan
