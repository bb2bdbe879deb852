set(file_sources Decode.cpp Encode.cpp PlanFile.cpp)
file(GLOB plan_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM plan_sources ${file_sources})
allot_library(allot_plan ${plan_sources} LINK allot_support)

find_package(flatbuffers REQUIRED CONFIG)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/ir/plan/Plan_generated.h
  COMMAND flatbuffers::flatc --cpp --scoped-enums -o ${generated}/ir/plan ${CMAKE_CURRENT_SOURCE_DIR}/Plan.fbs
  DEPENDS Plan.fbs)
allot_library(allot_plan_file ${file_sources} ${generated}/ir/plan/Plan_generated.h LINK allot_plan)
target_include_directories(allot_plan_file PRIVATE ${generated})
target_link_libraries(allot_plan_file PRIVATE flatbuffers::flatbuffers)
