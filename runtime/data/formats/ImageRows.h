#pragma once

#include "runtime/data/Dataset.h"
#include "runtime/data/formats/ImageFolder.h"
#include "runtime/data/formats/ImageOptions.h"

// Images as the rows of a model's input, whose shape decides their size, channels and layout.
namespace allot {

llvm::Error addImages(Dataset &dataset, const plan::Signature &input, const ImageOptions &options,
                      const std::shared_ptr<const ImageFolder> &folder);

/// Whether a tensor could be images: bytes, as [N,H,W], [N,H,W,C] or [N,C,H,W].
bool couldBeImages(const TensorFile &file, const std::string &name);

/// For a tensor that `couldBeImages`.
llvm::Error addImages(Dataset &dataset, const plan::Signature &input, const ImageOptions &options,
                      const TensorFile &file, const std::string &name);

} // namespace allot
