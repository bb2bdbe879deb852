#pragma once

#include <cstdint>
#include <vector>

namespace allot {

/// How an image becomes a model's input. Each step follows the torchvision transform that it names.
struct ImageOptions {
  enum Crop : uint8_t { Center, Random, RandomResized };

  /// `Resize`: the shorter side becomes `shorterSide`, or the image `height` by `width`. With neither, it is
  /// scaled to just cover the input.
  int64_t shorterSide = 0, height = 0, width = 0;
  /// In training: `CenterCrop`, `RandomCrop` or `RandomResizedCrop`. Otherwise it is always the centre.
  Crop crop = Center;
  /// In training: `RandomHorizontalFlip`.
  bool flip = false;
  /// `Normalize`, of values from 0 to 1. Each is empty, one number, or one for each channel.
  std::vector<float> mean, deviation;

  bool changesGeometry() const { return shorterSide > 0 || height > 0 || crop != Center || flip; }
};

} // namespace allot
