#include "ir/plan/Views.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/InstructionSet.h"

#include <algorithm>

// A depthwise convolution does a few multiplications for each element, so memory sets its speed. This goes
// through each tensor once, line by line, with vectors along the channels.
namespace allot::cpu {
namespace {

constexpr int64_t mostTaps = 128;

/// A spatial axis, seen from the tensor whose lines are walked: the input for its own gradient, or else the
/// output.
class Axis {
public:
  /// A convolution with one spatial axis has a trivial one in front.
  Axis() = default;
  Axis(const plan::Convolution &call, size_t axis)
      : pixelCount(call.output.extents[axis + 2].value()), sourceCount(call.input.extents[axis + 2].value()),
        tapCount(call.filter.extents[axis + 2].value()), sourceStep(call.strides[axis]),
        tapStep(call.dilations[axis]), origin(-call.padBegin[axis]) {
    if (call.direction != plan::Convolution::BackwardData)
      return;
    std::swap(pixelCount, sourceCount);
    std::swap(pixelStep, sourceStep);
    tapStep = -tapStep;
    origin = -origin;
  }

  /// The position in the other tensor that a tap joins a pixel to, or -1.
  int64_t sourceOf(int64_t pixel, int64_t tap) const {
    int64_t scaled = pixel * sourceStep + tap * tapStep + origin;
    return scaled < 0 || scaled % pixelStep != 0 || scaled / pixelStep >= sourceCount ? -1
                                                                                      : scaled / pixelStep;
  }

  int64_t pixelCount = 1, sourceCount = 1, tapCount = 1;
  /// Pixels that lie `pixelStep` apart have sources `sourceStep` apart.
  int64_t pixelStep = 1, sourceStep = 1;

private:
  int64_t tapStep = 1, origin = 0;
};

/// Pixels of a line, `pixelStep` apart, that have the same taps inside the source.
struct Run {
  int64_t firstPixel, pixelCount;
  /// For each tap, the first pixel's source, or -1.
  llvm::SmallVector<int64_t, 7> sources;
};

std::vector<Run> runsOf(const Axis &axis) {
  std::vector<Run> runs;
  for (int64_t phase = 0; phase < std::min(axis.pixelStep, axis.pixelCount); ++phase)
    for (int64_t pixel = phase; pixel < axis.pixelCount; pixel += axis.pixelStep) {
      Run run{pixel, 1};
      for (int64_t tap = 0; tap < axis.tapCount; ++tap)
        run.sources.push_back(axis.sourceOf(pixel, tap));
      auto areAlike = [](int64_t a, int64_t b) { return (a < 0) == (b < 0); };
      if (pixel > phase && llvm::equal(run.sources, runs.back().sources, areAlike))
        ++runs.back().pixelCount;
      else
        runs.push_back(std::move(run));
    }
  return runs;
}

class Depthwise final : public CpuLaunch {
public:
  Depthwise(const plan::Convolution &call, const PrepareContext &context)
      : team(context.team), height(call.strides.size() == 2 ? Axis(call, 0) : Axis()),
        width(call, call.strides.size() - 1), runs(runsOf(width)),
        givesFilter(call.direction == plan::Convolution::BackwardFilter),
        pixels(context.floatsOf(call.output)), sources(context.floatsOf(call.input)),
        filter(context.floatsOf(call.filter)), epilogue(epilogueOf(call.epilogue, context)),
        channelCount(call.input.extents[1].value()), tapCount(height.tapCount * width.tapCount),
        tapStride(inWholeLines(channelCount)), lineCount(call.input.extents[0].value() * height.pixelCount),
        jobCount(team.threadsFor(lineCount * width.pixelCount * channelCount, elementsPerThread)) {
    if (call.direction == plan::Convolution::BackwardData)
      std::swap(pixels, sources);
    scratchLayout.reserveFloats(weightCount() * (givesFilter ? jobCount : 1));
  }

  /// The weights lie tap by tap in scratch. For their own gradient, each job sums into a copy.
  Status run(uint8_t *scratch) override {
    float *weights = floatsAt(scratch, 0);
    if (!givesFilter)
      forEachWeight([&](float own, int64_t place) { weights[place] = own; });
    team.run(jobCount, [&](int job) {
      float *own = givesFilter ? weights + job * weightCount() : weights;
      if (givesFilter)
        std::fill_n(own, weightCount(), 0);
      ShardBounds lines = shareOf(lineCount, job, jobCount);
      for (int64_t line = lines.begin; line < lines.end(); ++line)
        walkLine(line, own);
    });
    if (givesFilter)
      forEachWeight([&](float &own, int64_t place) {
        own = 0;
        for (int job = 0; job < jobCount; ++job)
          own += weights[job * weightCount() + place];
      });
    return {};
  }

private:
  static constexpr int64_t elementsPerThread = 1 << 14;

  int64_t weightCount() const { return tapCount * tapStride; }

  template <class Visit> void forEachWeight(Visit visit) const {
    for (int64_t channel = 0; channel < channelCount; ++channel)
      for (int64_t tap = 0; tap < tapCount; ++tap)
        visit(filter[channel * tapCount + tap], tap * tapStride + channel);
  }

  void walkLine(int64_t line, float *weights) const {
    int64_t firstSourceLine = line / height.pixelCount * height.sourceCount;
    for (const Run &run : runs) {
      Tap taps[mostTaps];
      int64_t count = 0;
      for (int64_t yTap = 0; yTap < height.tapCount; ++yTap) {
        int64_t y = height.sourceOf(line % height.pixelCount, yTap);
        for (int64_t xTap = 0; y >= 0 && xTap < width.tapCount; ++xTap)
          if (int64_t x = run.sources[xTap]; x >= 0)
            taps[count++] = {sources + ((firstSourceLine + y) * width.sourceCount + x) * channelCount,
                             weights + (yTap * width.tapCount + xTap) * tapStride};
      }
      // The input's gradient meets its sources in reverse.
      if (count > 1 && taps[0].source > taps[count - 1].source)
        std::reverse(taps, taps + count);
      TapLine tapLine{taps,
                      count,
                      width.sourceStep * channelCount,
                      pixels + (line * width.pixelCount + run.firstPixel) * channelCount,
                      run.pixelCount,
                      width.pixelStep * channelCount,
                      channelCount};
      if (givesFilter)
        kernels.correlateTaps(tapLine);
      else
        kernels.sumTaps(tapLine, epilogue);
    }
  }

  const Team &team;
  const VectorKernels &kernels = vectorKernels();
  Axis height, width;
  std::vector<Run> runs;
  bool givesFilter;
  float *pixels, *sources, *filter;
  Epilogue epilogue;
  int64_t channelCount, tapCount, tapStride, lineCount;
  int jobCount;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareDepthwise(const plan::Convolution &call, const PrepareContext &context) {
  llvm::ArrayRef<plan::Size> filter = call.filter.extents;
  bool fits = filter[1] == 1 && filter[0] == call.input.extents[1] && filter[0] != 1 &&
              call.strides.size() <= 2 && plan::elementCount(filter.drop_front()) <= mostTaps;
  return fits ? std::make_unique<Depthwise>(call, context) : nullptr;
}

} // namespace allot::cpu
