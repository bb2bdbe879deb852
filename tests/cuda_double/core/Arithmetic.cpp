#include "tests/cuda_double/core/Arithmetic.h"

#include "ir/support/Bfloat.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

// The sanitizers' runtimes are not ready when the loader picks a clone.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define WIDE_VECTORS
#else
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#endif

namespace allot::cuda_double {

static int64_t productOf(const Sizes &sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

/// Calls `visit(denseIndex, offset)` for each element.
template <typename Visit> static void forEachElement(const View &view, Visit visit) {
  int64_t length = view.dims.back(), stride = view.strides.back(), count = view.count(), offset = 0;
  Sizes index(view.dims.size() - 1);
  for (int64_t row = 0; row < count; row += length) {
    for (int64_t i = 0; i < length; ++i)
      visit(row + i, offset + i * stride);
    for (size_t axis = index.size(); axis-- > 0;) {
      offset += view.strides[axis];
      if (++index[axis] < view.dims[axis])
        break;
      offset -= view.strides[axis] * view.dims[axis];
      index[axis] = 0;
    }
  }
}

int64_t View::count() const { return productOf(dims); }

size_t View::spanBytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    last += (dims[axis] - 1) * strides[axis];
  return (last + 1) * elementBytes();
}

std::vector<float> View::gather(const void *memory) const {
  std::vector<float> dense(count());
  forEachElement(*this, [&](int64_t i, int64_t offset) {
    dense[i] = isHalf ? static_cast<float>(static_cast<const Bfloat *>(memory)[offset])
                      : static_cast<const float *>(memory)[offset];
  });
  return dense;
}

void View::scatter(const std::vector<float> &dense, void *memory) const {
  forEachElement(*this, [&](int64_t i, int64_t offset) {
    if (isHalf)
      static_cast<Bfloat *>(memory)[offset] = Bfloat(dense[i]);
    else
      static_cast<float *>(memory)[offset] = dense[i];
  });
}

void roundToTf32(std::vector<float> &values) {
  for (float &value : values)
    if (std::isfinite(value))
      value =
          std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~static_cast<uint32_t>(0x1FFF));
}

/// Takes four terms at a time, so that a row of C is loaded and stored a quarter as often.
WIDE_VECTORS static void accumulateTerms(const Product &p, int64_t begin, int64_t end) {
  for (int64_t i = 0; i < p.m; ++i) {
    float *__restrict c = p.c + i * p.cRowStride;
    auto a = [&](int64_t term) { return p.a[i * p.aRowStride + term * p.aColumnStride]; };
    int64_t term = begin, n = p.n, step = p.bRowStride;
    for (; term + 4 <= end; term += 4) {
      const float *__restrict b = p.b + term * step;
      float a0 = a(term), a1 = a(term + 1), a2 = a(term + 2), a3 = a(term + 3);
      for (int64_t j = 0; j < n; ++j)
        c[j] += (a0 * b[j] + a1 * b[step + j]) + (a2 * b[2 * step + j] + a3 * b[3 * step + j]);
    }
    for (; term < end; ++term) {
      const float *__restrict b = p.b + term * step;
      float a0 = a(term);
      for (int64_t j = 0; j < n; ++j)
        c[j] += a0 * b[j];
    }
  }
}

void accumulate(const Product &product) {
  // A block of B's rows stays in the cache while all of A passes.
  constexpr int64_t blockTerms = 128;
  int64_t first = product.firstTerm % product.k;
  for (auto [begin, end] : {std::pair(first, product.k), std::pair(int64_t{0}, first)})
    for (int64_t term = begin; term < end; term += blockTerms)
      accumulateTerms(product, term, std::min(end, term + blockTerms));
}

/// For each output position and then each tap of the window, the input position, or -1 in the padding.
static Sizes tapPositions(const Convolution &c) {
  int64_t taps = productOf(c.window);
  Sizes positions(productOf(c.output) * taps);
  for (size_t i = 0; i < positions.size(); ++i) {
    int64_t output = i / taps, tap = i % taps, position = 0, scale = 1;
    for (size_t axis = c.input.size(); axis-- > 0 && position >= 0;) {
      int64_t at = output % c.output[axis] * c.strides[axis] + tap % c.window[axis] * c.dilations[axis] -
                   c.prePadding[axis];
      position = at < 0 || at >= c.input[axis] ? -1 : position + at * scale;
      output /= c.output[axis];
      tap /= c.window[axis];
      scale *= c.input[axis];
    }
    positions[i] = position;
  }
  return positions;
}

/// Each direction is a matrix product with the patches: a row per output position, of all that it reads.
void accumulate(const Convolution &c, float *x, float *w, float *y, uint64_t firstTerm) {
  Sizes positions = tapPositions(c);
  int64_t channels = c.channels / c.groups, filters = c.filters / c.groups;
  int64_t rows = productOf(c.output), length = productOf(c.window) * channels;
  std::vector<float> patches(rows * length), transposed;
  for (int64_t group = 0; group < c.groups; ++group) {
    float *weights = w + group * filters * length;
    if (c.direction == Direction::Forward)
      transposed = View{{length, filters}, {1, length}}.gather(weights);
    for (int64_t sample = 0; sample < c.batch; ++sample) {
      float *image = x + sample * productOf(c.input) * c.channels + group * channels;
      float *result = y + sample * rows * c.filters + group * filters;
      auto forEachTap = [&](auto visit) {
        for (size_t i = 0; i < positions.size(); ++i)
          if (positions[i] >= 0)
            for (int64_t channel = 0; channel < channels; ++channel)
              visit(patches[i * channels + channel], image[positions[i] * c.channels + channel]);
      };
      if (c.direction == Direction::BackwardData) {
        std::ranges::fill(patches, 0.0f);
        accumulate({rows, length, filters, result, c.filters, 1, weights, length, patches.data(), length,
                    firstTerm});
        forEachTap([](float patch, float &pixel) { pixel += patch; });
        continue;
      }
      forEachTap([](float &patch, float pixel) { patch = pixel; });
      if (c.direction == Direction::Forward)
        accumulate({rows, filters, length, patches.data(), length, 1, transposed.data(), filters, result,
                    c.filters, firstTerm});
      else
        accumulate({filters, length, rows, result, 1, c.filters, patches.data(), length, weights, length,
                    firstTerm});
    }
  }
}

} // namespace allot::cuda_double
