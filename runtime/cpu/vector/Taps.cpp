#include "runtime/cpu/vector/Vectors.h"

namespace allot::cpu::ALLOT_ISA {
namespace {

/// A few pixels are taken together for each vector of channels, so memory is not read in an order that the
/// processor foresees. No earlier line has brought in the last tap's source or, with a stride, the middle
/// one's.
[[gnu::always_inline]] inline void prefetchAhead(const TapLine &line, int64_t pixel, int64_t channel) {
  constexpr int64_t pixelsAhead = 8;
  __builtin_prefetch(line.pixels + (pixel + pixelsAhead) * line.pixelStep + channel);
  if (line.tapCount == 0)
    return;
  const float *source =
      line.taps[line.tapCount - 1].source + (pixel + pixelsAhead) * line.sourceStep + channel;
  __builtin_prefetch(source);
  if (line.sourceStep > line.channelCount) {
    const float *above =
        line.taps[line.tapCount / 2].source + (pixel + pixelsAhead) * line.sourceStep + channel;
    __builtin_prefetch(source + line.channelCount);
    __builtin_prefetch(above);
    __builtin_prefetch(above + line.channelCount);
  }
}

template <int Pixels, class Channels>
[[gnu::always_inline]] inline void sumPixels(const TapLine &line, Epilogue epilogue, int64_t first,
                                             int64_t channel, Channels lanes) {
  Floats sums[Pixels] = {};
  for (int pixel = 0; pixel < Pixels; ++pixel)
    prefetchAhead(line, first + pixel, channel);
  for (int64_t tap = 0; tap < line.tapCount; ++tap) {
    const float *source = line.taps[tap].source + first * line.sourceStep + channel;
    Floats weight = lanes.load(line.taps[tap].weights + channel);
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel)
      sums[pixel] += weight * lanes.load(source + pixel * line.sourceStep);
  }
  Floats bias = epilogue.bias ? lanes.load(epilogue.bias + channel) : Floats{};
#pragma GCC unroll 8
  for (int pixel = 0; pixel < Pixels; ++pixel)
    lanes.store(line.pixels + (first + pixel) * line.pixelStep + channel,
                epilogue.relu ? atLeastZero(sums[pixel] + bias) : sums[pixel] + bias);
}

template <int Pixels> void sumFrom(const TapLine line, Epilogue epilogue, int64_t first) {
  for (; first + Pixels <= line.pixelCount; first += Pixels) {
    int64_t channel = 0;
    for (; channel + width <= line.channelCount; channel += width)
      sumPixels<Pixels>(line, epilogue, first, channel, AllLanes());
    if (channel < line.channelCount)
      sumPixels<Pixels>(line, epilogue, first, channel, Lanes(line.channelCount - channel));
  }
  if constexpr (Pixels > 1)
    sumFrom<Pixels / 2>(line, epilogue, first);
}

template <int Taps, class Channels>
[[gnu::always_inline]] inline void correlateChannels(const TapLine &line, const Tap *taps, int64_t first,
                                                     int64_t end, int64_t channel, Channels lanes) {
  Floats sums[Taps] = {};
  for (int64_t pixel = first; pixel < end; ++pixel) {
    prefetchAhead(line, pixel, channel);
    Floats factor = lanes.load(line.pixels + pixel * line.pixelStep + channel);
#pragma GCC unroll 9
    for (int tap = 0; tap < Taps; ++tap)
      sums[tap] += factor * lanes.load(taps[tap].source + pixel * line.sourceStep + channel);
  }
#pragma GCC unroll 9
  for (int tap = 0; tap < Taps; ++tap)
    lanes.store(taps[tap].weights + channel, lanes.load(taps[tap].weights + channel) + sums[tap]);
}

template <int Taps> void correlateFrom(const TapLine line, int64_t tap, int64_t first, int64_t end) {
  for (; tap + Taps <= line.tapCount; tap += Taps) {
    int64_t channel = 0;
    for (; channel + width <= line.channelCount; channel += width)
      correlateChannels<Taps>(line, line.taps + tap, first, end, channel, AllLanes());
    if (channel < line.channelCount)
      correlateChannels<Taps>(line, line.taps + tap, first, end, channel, Lanes(line.channelCount - channel));
  }
  if constexpr (Taps > 1)
    correlateFrom<Taps / 3>(line, tap, first, end);
}

} // namespace

void sumTaps(const TapLine &line, const Epilogue &epilogue) { sumFrom<4>(line, epilogue, 0); }

void correlateTaps(const TapLine &line) {
  // Few enough that memory is still read nearly in order.
  constexpr int64_t pixelsAtOnce = 8;
  for (int64_t first = 0; first < line.pixelCount; first += pixelsAtOnce)
    correlateFrom<9>(line, 0, first, least(first + pixelsAtOnce, line.pixelCount));
}

} // namespace allot::cpu::ALLOT_ISA
