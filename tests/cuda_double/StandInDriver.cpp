// A libcuda.so.1 that accepts compiled code and has no GPU. cuDNN compiles its attention engines while it
// plans them, and hands the code to the driver, where NVIDIA's own stub would fail.

namespace {
constexpr int success = 0, noDevice = 100;
int handle = 0;
} // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuLibraryLoadData(void **library) {
  *library = &handle;
  return success;
}
int cuLibraryGetKernel(void **kernel) {
  *kernel = &handle;
  return success;
}
int cuKernelSetAttribute() { return success; }
int cuLibraryUnload() { return success; }

// cuDNN refuses a driver that lacks any of the rest.
int failWithNoDevice() { return noDevice; }
// NOLINTBEGIN(readability-identifier-naming): the names are the driver's.
#define FAILS(name) [[gnu::alias("failWithNoDevice")]] int name()
FAILS(cuCtxGetCurrent);
FAILS(cuCtxGetDevice);
FAILS(cuCtxGetLimit);
FAILS(cuCtxPopCurrent);
FAILS(cuCtxPushCurrent);
FAILS(cuDeviceGet);
FAILS(cuDeviceGetAttribute);
FAILS(cuDeviceGetCount);
FAILS(cuDevicePrimaryCtxRelease);
FAILS(cuDevicePrimaryCtxReset);
FAILS(cuDevicePrimaryCtxRetain);
FAILS(cuDriverGetVersion);
FAILS(cuFuncGetAttribute);
FAILS(cuFuncSetAttribute);
FAILS(cuGetErrorName);
FAILS(cuGetErrorString);
FAILS(cuInit);
FAILS(cuKernelGetAttribute);
FAILS(cuLaunchCooperativeKernel);
FAILS(cuLaunchKernel);
FAILS(cuLaunchKernelEx);
FAILS(cuLibraryLoadFromFile);
FAILS(cuLinkAddData);
FAILS(cuLinkAddData_v2);
FAILS(cuLinkAddFile_v2);
FAILS(cuLinkComplete);
FAILS(cuLinkCreate);
FAILS(cuLinkCreate_v2);
FAILS(cuLinkDestroy);
FAILS(cuMemcpyDtoH_v2);
FAILS(cuModuleGetFunction);
FAILS(cuModuleGetGlobal_v2);
FAILS(cuModuleLoadData);
FAILS(cuModuleLoadDataEx);
FAILS(cuModuleLoadFatBinary);
FAILS(cuModuleUnload);
FAILS(cuOccupancyMaxActiveBlocksPerMultiprocessor);
FAILS(cuOccupancyMaxPotentialClusterSize);
FAILS(cuStreamGetCtx);
FAILS(cuStreamSynchronize);
FAILS(cuTensorMapEncodeTiled);
// NOLINTEND(readability-identifier-naming)
}
#pragma GCC visibility pop
