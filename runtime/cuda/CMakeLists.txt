# What works with no GPU is a library of its own, so that tests can try it on the real cuDNN and NVRTC.
allot_library(allot_cuda_deviceless
  ConvolutionGraph.cpp CudnnGraph.cpp Nvrtc.cpp RepaddedConvolution.cpp Status.cpp TileTensor.cpp
  attention/AttentionGraph.cpp attention/FusedTile.cpp attention/Tile.cpp
  LINK allot_plan Cuda::cudart Cuda::cudnn Cuda::nvrtc ${CMAKE_DL_LIBS})

add_library(allot-cuda MODULE
  CallerGpu.cpp Collective.cpp Convolution.cpp CopyTransport.cpp CudaBackend.cpp CudaDevice.cpp Cudnn.cpp Discovery.cpp
  EngineChoices.cpp Gpu.cpp GpuPort.cpp KernelLibrary.cpp Kernels.cpp LinkCheck.cpp Log.cpp Matmul.cpp MatmulEpilogue.cpp
  MemoryBudget.cpp NcclTransport.cpp Nvml.cpp Peers.cpp PrepareContext.cpp Product.cpp TileKernel.cpp Trials.cpp Uploads.cpp)
target_link_libraries(allot-cuda PRIVATE
  allot_backend allot_cuda_deviceless allot_cuda_emitter Cuda::cublasLt Cuda::nccl ${CMAKE_DL_LIBS})
# Its LLVM must not meet the one in the program that loads it.
target_link_options(allot-cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--no-undefined)

# The functions of ir/plan/Functions.h.
target_sources(allot-cuda PRIVATE
  Sort.cpp attention/Attention.cpp attention/Blocked.cpp attention/Fused.cpp attention/Masks.cpp)

# The sanitizers' builds run only the CPU's tests.
if(NOT ALLOT_SANITIZE)
  add_dependencies(allot_runtime allot-cuda)
endif()
