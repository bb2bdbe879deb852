allot_library(allot_conversion_cases executor/Conversions.cpp LINK allot_plan_builder allot_runtime GTest::gtest)

allot_test(runtime_tests
  executor/ConversionTest.cpp executor/FailureTest.cpp executor/SessionTest.cpp executor/TestBackend.cpp
  cpu/AttentionTest.cpp cpu/CallsTest.cpp cpu/MachineTest.cpp
  LINK allot_conversion_cases)
foreach(isa SSE41 AVX2)
  add_test(NAME vector_kernels_${isa} COMMAND runtime_tests --gtest_filter=Attention.*:Matmul.*:Convolution.RunsInEvery*:Convolution.*InTiles)
  set_tests_properties(vector_kernels_${isa} PROPERTIES ENVIRONMENT "${ALLOT_TEST_ENVIRONMENT};ONEDNN_MAX_CPU_ISA=${isa}")
endforeach()
if(NOT ALLOT_SANITIZE)
  allot_test(allocation_tests executor/AllocationTest.cpp LINK allot_plan_builder allot_runtime)
  add_test(NAME backend_lookup
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:allocation_tests> -DPLUGIN=$<TARGET_FILE:allot-cpu>
            -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/prefix -P ${CMAKE_CURRENT_SOURCE_DIR}/backend/CheckLookup.cmake)
endif()

add_test(NAME runtime_links
  COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF}
          "-DFILES=$<TARGET_FILE:allot_runtime>;$<TARGET_FILE:allot-cpu>;$<TARGET_FILE:runtime_tests>"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLinks.cmake)

allot_python_tests(cpu/test_*.py)
add_subdirectory(api)
add_subdirectory(cuda)
add_subdirectory(data)
add_subdirectory(distributed)
add_subdirectory(weights)
allot_python_tests(training/test_*.py)
