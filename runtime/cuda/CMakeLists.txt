# The descriptors are a library of their own so that tests can give them to a cuDNN that has no GPU.
allot_library(allot_cudnn_graph CudnnGraph.cpp Status.cpp LINK allot_plan Cuda::cudnn Cuda::cudart)

add_library(allot-cuda MODULE
  Collective.cpp Convolution.cpp CopyTransport.cpp CudaBackend.cpp CudaDevice.cpp Discovery.cpp EngineChoices.cpp
  Gpu.cpp KernelLibrary.cpp LinkCheck.cpp Matmul.cpp NcclTransport.cpp Nvml.cpp Nvrtc.cpp Site.cpp Trials.cpp)
target_link_libraries(allot-cuda PRIVATE
  allot_backend allot_cuda_emitter allot_cudnn_graph Cuda::cublasLt Cuda::nccl Cuda::nvrtc ${CMAKE_DL_LIBS})
# Its LLVM must not meet the one in the program that loads it.
target_link_options(allot-cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--no-undefined)

add_dependencies(allot_runtime allot-cuda)
