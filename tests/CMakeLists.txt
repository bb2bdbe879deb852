find_package(GTest REQUIRED CONFIG)
find_package(Python 3.12 REQUIRED)
find_program(ALLOT_LIT lit REQUIRED)

add_subdirectory(ir)
add_subdirectory(plan)
add_subdirectory(frontend)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(cuda_double)
add_subdirectory(runtime)
add_subdirectory(endtoend)
add_subdirectory(fuzz)
add_subdirectory(tools)
add_subdirectory(api)
add_subdirectory(python/pytorch)

add_test(NAME lit COMMAND ${ALLOT_LIT} --succinct --verbose --no-progress-bar ${PROJECT_SOURCE_DIR}/tests
                          --param build=${PROJECT_BINARY_DIR})
