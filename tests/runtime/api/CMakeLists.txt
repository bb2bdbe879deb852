allot_test(api_tests ApiTest.cpp LINK Allot::compiler Threads::Threads)
target_include_directories(api_tests PRIVATE ${PROJECT_SOURCE_DIR})

# Never built: it gives the linter the example's flags.
add_library(embed_example OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/examples/embed/infer.cpp ${PROJECT_SOURCE_DIR}/examples/embed/train.cpp)
set_target_properties(embed_example PROPERTIES UNITY_BUILD OFF)
target_link_libraries(embed_example PRIVATE allot_api_headers)

allot_python_tests(test_*.py)

if(ALLOT_CUDA)
  allot_test(api_gpu_tests GpuTest.cpp LINK Allot::compiler allot_cuda_double Cuda::cudart)
  allot_test_on_double(api_gpu_tests 4)
endif()
