# Sets `sources` to the files of SOURCES and those that match the patterns after GLOB.
macro(allot_parse_target)
  cmake_parse_arguments(arg "" "" "GLOB;LINK" ${ARGN})
  set(sources "")
  if(arg_GLOB)
    file(GLOB sources CONFIGURE_DEPENDS ${arg_GLOB})
  endif()
  list(APPEND sources ${arg_UNPARSED_ARGUMENTS})
endmacro()

# allot_library(NAME [SOURCES...] [GLOB PATTERNS...] [LINK LIBRARIES...]): a static library whose headers are
# included from the root.
function(allot_library name)
  allot_parse_target(${ARGN})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${arg_LINK})
endfunction()

# allot_test(NAME [SOURCES...] [GLOB PATTERNS...] [LINK LIBRARIES...]): a GoogleTest program that CTest runs as one
# test. It runs in the root of the checkout, so ALLOT_SOURCE_DIR can be relative, and its objects cached across clones.
function(allot_test name)
  allot_parse_target(${ARGN})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_definitions(${name} PRIVATE ALLOT_SOURCE_DIR=".")
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ALLOT_TEST_ENVIRONMENT}")
endfunction()
