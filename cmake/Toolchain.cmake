# Compiler settings and the dependencies that every folder shares.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Files that are compiled together parse LLVM's headers and instantiate their templates once, in a third of the time.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile the files of a target in batches")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12 CACHE STRING "The files in a batch; 0 is all of them")
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LINKER_TYPE LLD)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The hot loops are generated or in libraries, so the default build keeps its assertions and compiles quickly.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

set(ALLOT_SANITIZE "" CACHE STRING "A sanitizer to build with: address or thread")
if(ALLOT_SANITIZE STREQUAL "address")
  # LLVM's libraries are not instrumented, so they never unpoison what its inline allocators poison.
  set(ALLOT_TEST_ENVIRONMENT ASAN_OPTIONS=allow_user_poisoning=0)
elseif(ALLOT_SANITIZE STREQUAL "thread")
  # The sanitizer cannot see the OpenMP runtime's barriers, so each device gets one thread.
  set(ALLOT_TEST_ENVIRONMENT OMP_THREAD_LIMIT=1 TSAN_OPTIONS=halt_on_error=1)
elseif(ALLOT_SANITIZE)
  message(FATAL_ERROR "ALLOT_SANITIZE is '${ALLOT_SANITIZE}'; it takes address or thread")
endif()
if(ALLOT_SANITIZE)
  add_compile_options(-fsanitize=${ALLOT_SANITIZE} -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${ALLOT_SANITIZE})
endif()

find_package(LLVM 22.1 REQUIRED CONFIG)
find_package(Threads REQUIRED)
