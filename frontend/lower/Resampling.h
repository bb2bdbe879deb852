#pragma once

#include "ir/graph/Builder.h"

// Separable linear maps: resizing, and padding that repeats the tensor's own elements.
namespace allot::frontend {

struct Tap {
  int64_t index = 0;
  double weight = 0;
};
using TapList = llvm::SmallVector<Tap, 8>;

/// Along `axis`, the result has `size` elements, each the weighted sum that `taps` lists for it.
struct AxisMap {
  int64_t axis = 0;
  int64_t size = 0;
  /// An upper bound, by which an absurd table is refused before it is made.
  int64_t maxTaps = 1;
  std::function<void(int64_t outputIndex, TapList &taps)> taps;
};

/// The maps' axes ascend. Maps that change nothing are left out. Only maps that pick single elements work on
/// types other than F32.
Value applyAxisMaps(Builder &b, Value x, llvm::ArrayRef<AxisMap> maps);

/// As ONNX's Resize defines them.
struct ResizeMode {
  enum Filter : uint8_t { Nearest, Linear, Cubic };
  enum Coordinates : uint8_t {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel
  };
  enum Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };
  Filter filter = Nearest;
  Coordinates coordinates = Asymmetric;
  Rounding rounding = Floor;
  double cubicCoefficient = -0.75;
  bool excludeOutside = false;
};

/// An axis to resize to `size`. Coordinates follow `scale` if it is given, else the ratio of the sizes.
struct AxisResize {
  int64_t axis = 0;
  Extent size;
  std::optional<float> scale;
};

/// The axes ascend.
Value resize(Builder &b, Value x, llvm::ArrayRef<AxisResize> axes, const ResizeMode &mode);

enum class PadMode : uint8_t { Reflect, Edge, Wrap };

/// A negative count removes elements.
struct AxisPadding {
  int64_t axis = 0;
  Extent before, after;
};

/// The axes ascend.
Value padFromItself(Builder &b, Value x, llvm::ArrayRef<AxisPadding> axes, PadMode mode);

} // namespace allot::frontend
