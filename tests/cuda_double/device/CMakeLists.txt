allot_library(allot_host_kernels HostCompiler.cpp HostKernels.cpp Prelude.cpp Threads.cpp)
target_link_libraries(allot_host_kernels PRIVATE allot_support ${CMAKE_DL_LIBS})
set_property(SOURCE HostCompiler.cpp PROPERTY COMPILE_DEFINITIONS
             ALLOT_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
             ALLOT_HOST_COMPILER_VERSION="${CMAKE_CXX_COMPILER_VERSION}"
             ALLOT_HOST_KERNEL_CACHE="${PROJECT_BINARY_DIR}/host-kernels")
# Sanitizers cannot follow a switch of stacks.
set_property(SOURCE Threads.cpp PROPERTY COMPILE_OPTIONS -O2 -fno-sanitize=all -fcf-protection=none)
