#include "frontend/layers/Initializer.h"

#include <llvm/Support/xxhash.h>

#include <cmath>
#include <cstring>
#include <random>

// The standard fixes mt19937_64's sequence but not its distributions', so those are written out.
namespace allot::frontend {

template <class Draw> static Blob generate(int64_t count, uint64_t seed, Draw draw) {
  return Blob::lazy(count * sizeof(float), [=](llvm::MutableArrayRef<uint8_t> bytes) {
    std::mt19937_64 random(seed);
    for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
      auto value = static_cast<float>(draw(random));
      std::memcpy(&bytes[at], &value, sizeof(float));
    }
  });
}

/// Strictly between 0 and 1.
static double unitInterval(std::mt19937_64 &random) {
  return static_cast<double>((random() >> 11) | 1) * 0x1p-53;
}

uint64_t seedFor(llvm::StringRef variable, uint64_t seed) {
  return llvm::xxh3_64bits(std::to_string(seed) + ":" + variable.str());
}

Blob filledWeights(int64_t count, float value) {
  return generate(count, 0, [value](std::mt19937_64 &) { return value; });
}

Blob uniformWeights(int64_t count, double bound, uint64_t seed) {
  return generate(count, seed,
                  [bound](std::mt19937_64 &random) { return (2 * unitInterval(random) - 1) * bound; });
}

/// By the ratio of uniforms, whose values come from one division: no libm function's rounding reaches them.
Blob normalWeights(int64_t count, uint64_t seed) {
  return generate(count, seed, [](std::mt19937_64 &random) {
    constexpr double width = 1.7156; // Just over sqrt(8 / e).
    while (true) {
      double u = unitInterval(random), x = (unitInterval(random) - 0.5) * width / u;
      if (x * x <= -4 * std::log(u))
        return x;
    }
  });
}

} // namespace allot::frontend
