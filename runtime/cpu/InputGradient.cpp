#include "runtime/cpu/Calls.h"
#include "runtime/cpu/InstructionSet.h"
#include "runtime/cpu/Windows.h"

// The gradient of the windows is output · filter, and each of its rows is added to the input under it. The
// product is as wide as a whole window, so this suits an input of few channels, such as a generated image.
namespace allot::cpu {
namespace {

class InputGradient final : public CpuLaunch {
public:
  InputGradient(const plan::Convolution &call, const PrepareContext &context)
      : team(context.team), windows(call, context),
        output{context.floatsOf(call.output), windows.filterCount},
        filter{context.floatsOf(call.filter), windows.columnCount}, input(context.floatsOf(call.input)),
        imageCount(call.input.extents[0].value()),
        imageFloats(plan::elementCount(call.input.extents) / imageCount),
        stride(paddedStride(windows.columnCount)),
        blockPositions(
            std::min(windows.positionCount, std::max<int64_t>(cachedFloats / stride, fewestPositions))),
        jobCount(team.threadsFor(imageCount, 1)) {
    scratchLayout.reserveFloats(jobCount * jobFloats());
  }

  /// Windows overlap, so threads take whole images.
  Status run(uint8_t *scratch) override {
    int64_t imagePositions = windows.positionCount / imageCount;
    team.run(jobCount, [&](int job) {
      ShardBounds images = shareOf(imageCount, job, jobCount);
      std::fill_n(input + images.begin * imageFloats, images.size * imageFloats, 0.0F);
      int64_t end = images.end() * imagePositions;
      for (int64_t first = images.begin * imagePositions; first < end; first += blockPositions)
        addWindows({first, std::min(blockPositions, end - first)}, floatsAt(scratch, 0) + job * jobFloats());
    });
    return {};
  }

private:
  static constexpr int64_t cachedFloats = 1 << 15, fewestPositions = 64;

  int64_t jobFloats() const { return blockPositions * stride; }

  void addWindows(ShardBounds positions, float *block) {
    kernels.multiply({{positions.size, windows.columnCount, windows.filterCount},
                      output.from(positions.begin, 0),
                      filter,
                      block,
                      stride});
    windows.forEachRun(positions, [&](int64_t row, int64_t column, float *values, int64_t count) {
      if (values)
        std::transform(values, values + count, block + row * stride + column, values, std::plus());
    });
  }

  const Team &team;
  const VectorKernels &kernels = vectorKernels();
  Windows windows;
  Matrix output, filter;
  float *input;
  int64_t imageCount, imageFloats, stride, blockPositions;
  int jobCount;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareInputGradient(const plan::Convolution &call,
                                                const PrepareContext &context) {
  return std::make_unique<InputGradient>(call, context);
}

} // namespace allot::cpu
