allot_test(api_tests ApiTest.cpp LINK Allot::compiler Threads::Threads)
target_include_directories(api_tests PRIVATE ${PROJECT_SOURCE_DIR})

# Never built: it gives the linter the example's flags.
add_library(embed_example OBJECT EXCLUDE_FROM_ALL ../../examples/embed/infer.cpp ../../examples/embed/train.cpp)
target_link_libraries(embed_example PRIVATE allot_api_headers)

foreach(name test_package test_numpy test_wheel)
  add_test(NAME ${name} COMMAND Python::Interpreter -B -m unittest ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "ALLOT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/tools")
endforeach()

if(ALLOT_CUDA)
  allot_test(api_gpu_tests GpuTest.cpp LINK Allot::compiler allot_cuda_double Cuda::cudart)
  allot_test_on_double(api_gpu_tests 4)
endif()
