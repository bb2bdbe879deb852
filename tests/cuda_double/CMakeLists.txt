# The CUDA double: libraries with CUDA's sonames in one folder of the build tree. See docs/cuda.md.
if(NOT TARGET allot_host_kernels AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/device/CMakeLists.txt)
  add_subdirectory(device)
endif()
if(NOT ALLOT_CUDA OR NOT TARGET allot_host_kernels)
  return()
endif()

set(ALLOT_DOUBLE_FOLDER ${PROJECT_BINARY_DIR}/cuda-double CACHE INTERNAL "")
add_custom_target(cuda_double)

# allot_test_on_double(TEST GPUS [VARIABLE=VALUE...]): makes a CTest test run on that many GPUs of the double.
function(allot_test_on_double test gpus)
  list(TRANSFORM ARGN REPLACE "^([^=]+)=(.*)$" "\\1=set:\\2" OUTPUT_VARIABLE settings)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT_MODIFICATION
               LD_LIBRARY_PATH=path_list_prepend:${ALLOT_DOUBLE_FOLDER} ALLOT_DOUBLE_GPUS=set:${gpus}
               CUDA_VISIBLE_DEVICES=unset: ${settings})
  if(TARGET ${test})
    add_dependencies(${test} cuda_double)
  endif()
endfunction()

# The libraries are never unloaded, since they hold the machine and judge the process when it exits.
function(add_double_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_options(${name} PRIVATE LINKER:-z,nodelete,-z,defs,--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${ALLOT_DOUBLE_FOLDER}
                                           CXX_VISIBILITY_PRESET default)
  add_dependencies(cuda_double ${name})
endfunction()

# What the libraries share. Tests link to it for Control.h.
add_double_library(allot_cuda_double core/Arithmetic.cpp core/Breach.cpp core/Control.cpp core/Image.cpp
                   core/Machine.cpp core/Memory.cpp core/Settings.cpp core/Streams.cpp)
target_link_libraries(allot_cuda_double PRIVATE allot_host_kernels Threads::Threads)
set_source_files_properties(core/Arithmetic.cpp PROPERTIES COMPILE_OPTIONS -O3)

# add_double_api(SONAME SYMBOL-PREFIX SYMBOL-VERSION SOURCES...)
function(add_double_api soname prefix version)
  string(REGEX MATCH "^lib(.*)\\.so\\.([0-9]+)$" _ ${soname})
  set(target double_${prefix})
  add_double_library(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${CMAKE_MATCH_1} SOVERSION ${CMAKE_MATCH_2})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${version} { global: ${prefix}*; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  target_link_libraries(${target} PRIVATE allot_cuda_double Cuda::headers)
endfunction()

add_double_api(${ALLOT_CUDA_SONAME_cudart} cuda ${ALLOT_CUDA_SONAME_cudart} api/CudartDevices.cpp
               api/CudartKernels.cpp api/CudartMemory.cpp api/CudartStreams.cpp)
add_double_api(${ALLOT_CUDA_SONAME_nvrtc} nvrtc ${ALLOT_CUDA_SONAME_nvrtc} api/Nvrtc.cpp)
add_double_api(${ALLOT_CUDA_SONAME_cublasLt} cublasLt ${ALLOT_CUDA_SONAME_cublasLt} api/CublasLt.cpp)
add_double_api(${ALLOT_CUDA_SONAME_cudnn} cudnn ${ALLOT_CUDA_SONAME_cudnn} api/Cudnn.cpp api/CudnnDescriptor.cpp
               api/CudnnAttention.cpp api/CudnnConvolution.cpp)
set_source_files_properties(api/CudnnAttention.cpp PROPERTIES COMPILE_OPTIONS -O2)
add_double_api(${ALLOT_CUDA_SONAME_nccl} nccl "" api/Nccl.cpp api/NcclExchange.cpp api/NcclPeers.cpp)
add_double_api(libnvidia-ml.so.1 nvml "" api/Nvml.cpp)

# Linked against the real libraries, as the backend is.
allot_test(cuda_double_tests tests/CublasLtTest.cpp tests/CudnnTest.cpp tests/NcclTest.cpp tests/RuntimeTest.cpp
           LINK allot_cuda_double Cuda::cudart Cuda::nvrtc Cuda::cublasLt Cuda::cudnn Cuda::nccl ${CMAKE_DL_LIBS})
allot_test_on_double(cuda_double_tests 4)

add_test(NAME cuda_double_script COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run 4 $<TARGET_FILE:cuda_double_tests>
                                         --gtest_filter=Runtime.Honours*)
set_property(TEST cuda_double_script PROPERTY ENVIRONMENT_MODIFICATION
             ALLOT_DOUBLE_FOLDER=set:${ALLOT_DOUBLE_FOLDER} CUDA_VISIBLE_DEVICES=unset:)
