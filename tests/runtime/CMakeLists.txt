allot_library(allot_conversion_cases Conversions.cpp LINK allot_plan_builder allot_runtime GTest::gtest)

allot_test(runtime_tests
  ConversionTest.cpp FailureTest.cpp SessionTest.cpp TestBackend.cpp WaitsTest.cpp cpu/CallsTest.cpp cpu/MachineTest.cpp
  LINK allot_conversion_cases)
if(NOT ALLOT_SANITIZE)
  allot_test(allocation_tests AllocationTest.cpp LINK allot_plan_builder allot_runtime)
  add_test(NAME backend_lookup
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:allocation_tests> -DPLUGIN=$<TARGET_FILE:allot-cpu>
            -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/prefix -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLookup.cmake)
endif()

add_test(NAME runtime_links
  COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF}
          "-DFILES=$<TARGET_FILE:allot_runtime>;$<TARGET_FILE:allot-cpu>;$<TARGET_FILE:runtime_tests>"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLinks.cmake)

add_subdirectory(cuda)
add_subdirectory(data)
add_subdirectory(mpi)
