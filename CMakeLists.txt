cmake_minimum_required(VERSION 3.29)
project(Allot VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(ir)
add_subdirectory(frontend)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(tools)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
