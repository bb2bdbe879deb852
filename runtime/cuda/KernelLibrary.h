#pragma once

#include "codegen/cuda/CudaEmitter.h"
#include "ir/support/FileCache.h"
#include "runtime/cuda/Nvrtc.h"

#include <map>
#include <mutex>

namespace allot::cuda {

/// Kernels can share their source and differ in their grids, so `emitted` is only one of those that it
/// serves.
struct LoadedKernel {
  EmittedKernel emitted;
  /// One for each launch, once it is loaded.
  std::vector<cudaKernel_t> entries;
};

/// The generated kernels of all of a session's devices. Any device's thread may call it, and one of them must
/// destroy it: on another thread, CUDA would create a context on GPU 0.
class KernelLibrary {
public:
  explicit KernelLibrary(FileCache cache) : cache(std::move(cache)) {}

  /// The result lasts as long as the library, and has its entries after the next `load`.
  const LoadedKernel &request(const EmittedKernel &kernel, Architecture architecture);

  /// Loads all that was requested. What the cache lacks is compiled in a few bundles, in parallel.
  Status load();

private:
  struct Request {
    Architecture architecture;
    LoadedKernel kernel;
  };
  /// By the kernel's name in the cache.
  using Requests = std::map<std::string, Request>;
  using Pending = std::vector<Requests::value_type *>;

  struct Bundle {
    std::string name, image;
    Status status;
  };

  Status loadIfCached(Requests::value_type &request);
  Status compileAndLoad(const Pending &pending);
  Bundle compile(llvm::ArrayRef<Requests::value_type *> members) const;
  Status loadBundle(const std::string &name, const std::string &image);
  Status findEntries(const std::string &bundle, LoadedKernel &kernel);

  FileCache cache;
  std::string compilerKey = FileCache::digestOf({nvrtcVersionStr(), kernelPreamble()});
  std::mutex mutex;
  Requests requests;
  Status failure;
  std::map<std::string, Owned<cudaLibrary_t, cudaLibraryUnload>> bundles;
};

} // namespace allot::cuda
