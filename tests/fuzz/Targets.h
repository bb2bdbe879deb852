#pragma once

#include "ir/support/Error.h"

// Each target hands any bytes to one reader. It returns whether they were accepted; a crash, a sanitizer's
// report or an internal error is a bug.
namespace allot::fuzz {

bool textIr(llvm::StringRef bytes);
bool layers(llvm::StringRef bytes);
/// Binary, or text if it starts as that does.
bool onnx(llvm::StringRef bytes);
bool plan(llvm::StringRef bytes);
bool safetensors(llvm::StringRef bytes);
/// As a spec, a cluster file, the output of `nvidia-smi topo -m`, and that of nccl-tests.
bool cluster(llvm::StringRef bytes);

/// Writes a file in a folder of this process's own, and gives its path.
std::string scratchFile(llvm::StringRef name, llvm::StringRef bytes);

/// Whether there was no error. Aborts on an internal one.
bool isAccepted(llvm::Error error);

} // namespace allot::fuzz
