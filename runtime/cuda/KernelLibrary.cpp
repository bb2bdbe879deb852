#include "runtime/cuda/KernelLibrary.h"

#include <llvm/Support/MathExtras.h>
#include <llvm/Support/ThreadPool.h>

// In the cache, a kernel's file holds the name of a bundle that has it, so a kernel is compiled once whatever
// company it is next asked for in.
namespace allot::cuda {

const LoadedKernel &KernelLibrary::request(const EmittedKernel &kernel, Architecture architecture) {
  std::string name = "cuda_kernel_" + FileCache::digestOf({compilerKey, architecture.option(), kernel.name});
  std::scoped_lock lock(mutex);
  return requests.try_emplace(name, Request{architecture, {kernel}}).first->second.kernel;
}

Status KernelLibrary::load() {
  std::scoped_lock lock(mutex);
  ALLOT_CHECK(failure);
  std::map<std::string, Pending> byArchitecture;
  for (Requests::value_type &request : requests) {
    const LoadedKernel &kernel = request.second.kernel;
    if (kernel.entries.size() != kernel.emitted.launches.size() && !loadIfCached(request).ok())
      byArchitecture[request.second.architecture.option()].push_back(&request);
  }
  for (const auto &[option, pending] : byArchitecture)
    ALLOT_CHECK(failure = compileAndLoad(pending));
  return {};
}

Status KernelLibrary::loadIfCached(Requests::value_type &request) {
  Status miss{.problem = "not cached"};
  std::optional<std::string> bundle = cache.find(request.first);
  if (!bundle)
    return miss;
  if (!bundles.contains(*bundle)) {
    std::optional<std::string> image = cache.find(*bundle);
    ALLOT_CHECK(image ? loadBundle(*bundle, *image) : miss);
  }
  return findEntries(*bundle, request.second.kernel);
}

Status KernelLibrary::compileAndLoad(const Pending &pending) {
  // Below this, starting the compiler costs more than another thread saves.
  constexpr size_t fewestKernels = 24;
  size_t threadCount = llvm::hardware_concurrency().compute_thread_count();
  size_t size = std::max(fewestKernels, llvm::divideCeil(pending.size(), threadCount));
  std::vector<Bundle> compiled(llvm::divideCeil(pending.size(), size));
  auto membersOf = [&](size_t index) {
    return llvm::ArrayRef(pending).drop_front(index * size).take_front(size);
  };
  llvm::DefaultThreadPool pool(llvm::hardware_concurrency(compiled.size()));
  for (size_t index = 0; index < compiled.size(); ++index)
    pool.async([&, index] { compiled[index] = compile(membersOf(index)); });
  pool.wait();

  for (auto [index, bundle] : llvm::enumerate(compiled)) {
    ALLOT_CHECK(bundle.status);
    ALLOT_CHECK(loadBundle(bundle.name, bundle.image));
    for (Requests::value_type *member : membersOf(index))
      ALLOT_CHECK(findEntries(bundle.name, member->second.kernel));
  }
  return {};
}

KernelLibrary::Bundle KernelLibrary::compile(llvm::ArrayRef<Requests::value_type *> members) const {
  std::string source = kernelPreamble().str();
  std::vector<llvm::StringRef> names;
  for (const Requests::value_type *member : members) {
    source += member->second.kernel.emitted.source;
    names.emplace_back(member->first);
  }
  Bundle bundle{.name = "cuda_bundle_" + FileCache::digestOf(names)};
  bundle.status = compileImage(source, members.front()->second.architecture, bundle.image);
  if (bundle.status.ok()) {
    cache.save(bundle.name, bundle.image);
    for (llvm::StringRef name : names)
      cache.save(name, bundle.name);
  }
  return bundle;
}

Status KernelLibrary::loadBundle(const std::string &name, const std::string &image) {
  Owned<cudaLibrary_t, cudaLibraryUnload> library;
  ALLOT_CALL(cudaLibraryLoadData, Out(library), image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  bundles.try_emplace(name, std::move(library));
  return {};
}

Status KernelLibrary::findEntries(const std::string &bundle, LoadedKernel &kernel) {
  std::vector<cudaKernel_t> entries;
  for (const KernelLaunch &launch : kernel.emitted.launches)
    ALLOT_CALL(cudaLibraryGetKernel, &entries.emplace_back(), bundles.at(bundle).get(), launch.entry.c_str());
  kernel.entries = std::move(entries);
  return {};
}

} // namespace allot::cuda
