allot_test(runtime_tests
  ConversionTest.cpp FailureTest.cpp SessionTest.cpp TestBackend.cpp WaitsTest.cpp cpu/CallsTest.cpp
  LINK allot_plan_builder allot_runtime)
if(NOT ALLOT_SANITIZE)
  allot_test(allocation_tests AllocationTest.cpp LINK allot_plan_builder allot_runtime)
endif()

add_test(NAME runtime_links
  COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF}
          "-DFILES=$<TARGET_FILE:allot_runtime>;$<TARGET_FILE:allot-cpu>;$<TARGET_FILE:runtime_tests>"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLinks.cmake)

add_subdirectory(data)
