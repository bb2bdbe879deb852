add_subdirectory(report)
add_subdirectory(selftest)

find_package(CLI11 REQUIRED CONFIG)

file(GLOB sources CONFIGURE_DEPENDS commandline/*.cpp commands/*.cpp calibrate/*.cpp)
list(FILTER sources EXCLUDE REGEX "/Allot(Opt)?Main\\.cpp$")
allot_library(allot_tools ${sources}
  LINK allot_codegen allot_frontend allot_plan_file allot_report allot_selftest allot_training CLI11::CLI11)
set_source_files_properties(commandline/Main.cpp PROPERTIES COMPILE_DEFINITIONS ALLOT_VERSION="${PROJECT_VERSION}")

add_executable(allot commandline/AllotMain.cpp)
target_link_libraries(allot PRIVATE allot_tools)
add_dependencies(allot allot-cpu)

add_executable(allot-opt commandline/AllotOptMain.cpp)
target_link_libraries(allot-opt PRIVATE allot_tools)
