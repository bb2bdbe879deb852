#pragma once

#include "ir/plan/WinogradTiling.h"
#include "runtime/cpu/CpuLaunch.h"
#include "runtime/cpu/InstructionSet.h"

// Winograd's method takes a half to a quarter of a convolution's multiplications. oneDNN has no such
// algorithm for x86, and its direct one is at the processor's peak already.
//
// Tiles of the images and the filters are transformed, and then each point of a tile is one matrix product
// over the channels. The parts of a filter (see WinogradTiling.h) lie side by side, as further channels.
namespace allot::cpu {

static_assert(plan::WinogradTiling::blockColumns == packedColumns);

/// Channels-last images, seen as every `step`th pixel from (`top`, `left`) on. Filters are such images too.
struct Images {
  float *data = nullptr;
  int64_t channels = 0, height = 0, width = 0;
  int64_t top = 0, left = 0, step = 1;

  Images(const plan::View &view, const PrepareContext &context);
  Images from(int64_t y, int64_t x, int64_t newStep) const;
  /// A square of the pixels seen, from `channel` on, with `beyond` for those outside the image.
  PixelGrid square(int64_t image, int64_t row, int64_t column, int side, int64_t channel,
                   float *beyond) const;
};

/// What one part of the filter works on.
struct FilterPart {
  Images taps, input, output;
};

/// One matrix for each point of a tile, either row by row or in panels of columns.
struct Planes {
  int64_t rowStride = 0, panelColumns = 0, panelStride = 0, pointStride = 0;

  static Planes inRows(int64_t rows, int64_t columns);
  static Planes inPanels(int64_t rows, int64_t columns, int64_t panelColumns);

  /// `column` is the first of a panel, or any column if there are no panels.
  float *at(float *data, int64_t point, int64_t row, int64_t column = 0) const {
    return data + point * pointStride + row * rowStride + column / panelColumns * panelStride +
           column % panelColumns;
  }
  PointRows rowsAt(float *data, int64_t row, int64_t column = 0) const {
    return {at(data, 0, row, column), pointStride, panelColumns, panelStride};
  }
};

/// What the three directions share: the filter's parts, and the tiles over the images.
class WinogradLaunch : public CpuLaunch {
protected:
  WinogradLaunch(const plan::Convolution &call, const PrepareContext &context,
                 const plan::WinogradTiling &tiling);

  /// Scratch memory for `copyCount` sets of planes.
  struct Area {
    Planes planes;
    int64_t offsetBytes = 0, floats = 0;

    float *in(uint8_t *scratch, int copy = 0) const { return floatsAt(scratch, offsetBytes) + copy * floats; }
  };
  Area reserve(const Planes &planes, int copyCount);

  /// Each run calls this first.
  void useScratch(uint8_t *memory);
  /// What is read outside the images, and what each thread writes there.
  float *zeros() const { return floatsAt(scratch, outsideOffset); }
  float *sinkOf(int job) const { return zeros() + (1 + job) * outsideStride; }

  PixelGrid pixelsOf(const Images &images, int64_t tile, int side, int64_t channel, float *beyond) const;
  /// Calls `visit` on every thread, with its share of `count` items.
  void share(int64_t count, llvm::function_ref<void(ShardBounds items, int job)> visit) const;

  const Team &team;
  const VectorKernels &kernels = vectorKernels();
  const WinogradScheme &scheme;
  const plan::WinogradTiling tiling;
  const int pointCount;
  const std::vector<FilterPart> parts;
  const int64_t filterCount, channelCount;
  uint8_t *scratch = nullptr;

private:
  int64_t tilesDown = 0, tilesAcross = 0, outsideStride, outsideOffset;
};

std::unique_ptr<CpuLaunch> prepareWinogradFilterGradient(const plan::Convolution &call,
                                                         const PrepareContext &context,
                                                         const plan::WinogradTiling &tiling);

} // namespace allot::cpu
