find_package(GTest REQUIRED CONFIG)
find_package(Python 3.12 REQUIRED)
find_program(ALLOT_LIT lit REQUIRED)

# allot_python_tests(SCRIPTS... [PYTORCH]): makes each unittest file a test of its own name. PYTORCH takes the
# interpreter from the environment that `./dev test` names, which also has the onnx package.
function(allot_python_tests)
  cmake_parse_arguments(PARSE_ARGV 0 arg "PYTORCH" "" "")
  set(python Python::Interpreter)
  if(arg_PYTORCH)
    set(python sh -c "exec \"\${ALLOT_TEST_PYTHON:?run this through ./dev test}\" \"$@\"" python)
  endif()
  set(paths ${PROJECT_SOURCE_DIR}/tests/support ${PROJECT_SOURCE_DIR}/tools/benchmarks ${PROJECT_BINARY_DIR}/python)
  list(JOIN paths : paths)
  file(GLOB scripts CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM name)
    cmake_path(GET script PARENT_PATH folder)
    add_test(NAME ${name} COMMAND ${python} -B -m unittest ${name} WORKING_DIRECTORY ${folder})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "ALLOT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${paths}"
                                            SKIP_REGULAR_EXPRESSION "\nOK \\(skipped=")
  endforeach()
endfunction()

add_subdirectory(ir)
add_subdirectory(frontend)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(cuda_double)
add_subdirectory(runtime)
add_subdirectory(endtoend)
add_subdirectory(fuzz)
add_subdirectory(tools)
add_subdirectory(python/pytorch)
allot_python_tests(released/test_*.py)

add_test(NAME lit COMMAND ${ALLOT_LIT} --succinct --verbose --no-progress-bar ${PROJECT_SOURCE_DIR}/tests
                          --param build=${PROJECT_BINARY_DIR})

# CTest starts the costly tests first, so that no core is left with a long one at the end.
set_tests_properties(test_pytorch DIRECTORY python/pytorch PROPERTIES COST 180)
set_tests_properties(test_node_cases test_scale DIRECTORY frontend PROPERTIES COST 80)
set_tests_properties(endtoend_tests training_tests DIRECTORY endtoend PROPERTIES COST 60)
set_tests_properties(test_bundle DIRECTORY tools PROPERTIES COST 60)
set_tests_properties(test_wheel DIRECTORY runtime/api PROPERTIES COST 60)
