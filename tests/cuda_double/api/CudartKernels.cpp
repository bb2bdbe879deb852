// The runtime's libraries and launches.
#include "tests/cuda_double/api/Cudart.h"
#include "tests/cuda_double/core/Image.h"

#include <cstring>

using namespace allot::cuda_double;
using allot::test::HostEntry;

namespace {

struct Library {
  static constexpr const char *kind = "library";

  Image image;
  const allot::test::HostKernels *kernels;
  std::map<std::string, cudaKernel_t> handles;
  bool isLoaded = true;
};

struct Kernel {
  static constexpr const char *kind = "kernel";

  std::string name;
  const HostEntry *entry;
  std::shared_ptr<Library> library;
  /// Where it has been asked about, or launched outside a capture, and so is loaded.
  std::set<int> warmDevices;
};

/// Aligned for any argument.
using Argument = std::vector<std::max_align_t>;

/// Copies the arguments, with pointers translated. How far a kernel reaches is unknown, so each pointer
/// counts as an access to its first byte.
std::vector<Argument> bindArguments(const HostEntry &entry, void **args, int device,
                                    std::vector<Access> &accesses) {
  std::vector<Argument> arguments;
  for (const HostEntry::Parameter &parameter : entry.parameters()) {
    require(args && args[arguments.size()], "argument ", arguments.size(), " is missing");
    const void *value = args[arguments.size()];
    void *pointer = nullptr;
    if (parameter.isPointer)
      std::memcpy(&pointer, value, sizeof pointer);
    if (pointer) {
      if (void *foreign = accesses.empty() ? addressOnAnotherDevice(device) : nullptr;
          foreign && machine().faults.strikes("foreign-pointer"))
        pointer = foreign;
      pointer =
          resolve(accesses.emplace_back("a pointer argument", pointer, 1, device, parameter.isWritable));
      value = &pointer;
    }
    Argument &copy = arguments.emplace_back(parameter.sizeBytes / sizeof(std::max_align_t) + 1);
    std::memcpy(copy.data(), value, parameter.sizeBytes);
  }
  return arguments;
}

} // namespace

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, cudaJitOption *, void **, unsigned,
                                cudaLibraryOption *, void **, unsigned) {
  std::optional<Image> image = Image::decode(static_cast<const char *>(code));
  std::string log;
  const allot::test::HostKernels *kernels = image ? compileForHost(image->source, log) : nullptr;
  return cudartCall([&] {
    requireNoCapture();
    if (!image)
      throw Outcome{cudaErrorInvalidKernelImage};
    require(kernels != nullptr, "the image does not compile for the host: ", log);
    machine().publish(library, std::make_shared<Library>(*image, kernels));
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
  return cudartCall([&] {
    const std::shared_ptr<Library> &loaded = machine().lookup<Library>(library);
    const HostEntry *entry = loaded->kernels->find(&out(name));
    if (!entry)
      throw Outcome{cudaErrorSymbolNotFound};
    cudaKernel_t &handle = loaded->handles[name];
    if (!handle)
      machine().publish(&handle, std::make_shared<Kernel>(name, entry, loaded));
    out(pKernel) = handle;
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return cudartCall([&] {
    std::shared_ptr<Library> loaded = machine().retire<Library>(library);
    loaded->isLoaded = false;
    for (const auto &[name, handle] : loaded->handles)
      machine().retire<Kernel>(handle);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func) {
  return cudartCall([&] {
    requireNoCapture();
    machine().lookup<Kernel>(func)->warmDevices.insert(machine().useCurrentDevice());
    out(attr) = {};
  });
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream) {
  return cudartCall([&] {
    std::shared_ptr<Kernel> kernel = machine().lookup<Kernel>(func);
    Stream &queue = findLaunchStream(stream);
    const Image &image = kernel->library->image;
    require(image.runsOn(machine().settings.architecture), kernel->name, " was compiled for architecture ",
            image.architecture, ", and the device has ", machine().settings.architecture);
    require(gridDim.x && gridDim.y && gridDim.z, kernel->name, " has an empty grid");
    require(sharedMem == 0, "the double does not model dynamic shared memory");
    require(!queue.capture || kernel->warmDevices.contains(queue.device), kernel->name,
            " is captured before its first ordinary launch on this device");
    Work work{"kernel " + kernel->name};
    std::vector<Argument> arguments;
    try {
      arguments = bindArguments(*kernel->entry, args, queue.device, work.accesses);
    } catch (const Breach &broken) {
      breach(work.name, ": ", broken.message);
    }
    work.run = [=, arguments = std::move(arguments)]() mutable {
      require(kernel->library->isLoaded, "its library was unloaded before it ran");
      std::vector<void *> pointers;
      for (Argument &argument : arguments)
        pointers.push_back(argument.data());
      std::string fault =
          kernel->entry->launch({gridDim.x, gridDim.y, gridDim.z}, {blockDim.x, blockDim.y, blockDim.z},
                                pointers.data(), machine().random(UINT64_MAX));
      require(fault.empty(), fault);
    };
    submit(queue, std::move(work));
    kernel->warmDevices.insert(queue.device);
  });
}
