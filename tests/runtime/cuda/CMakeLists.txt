if(NOT ALLOT_CUDA)
  add_test(NAME cuda_backend COMMAND ${CMAKE_COMMAND} -E echo "skipped: Allot is built without CUDA")
  set_tests_properties(cuda_backend PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

allot_test(cuda_backend_tests AttentionTest.cpp CollectivesTest.cpp EpiloguesTest.cpp FaultsTest.cpp LibrariesTest.cpp
           MachineTest.cpp ModelsTest.cpp UploadsTest.cpp
           LINK allot_conversion_cases allot_cuda_double allot_selftest)
allot_test_on_double(cuda_backend_tests 8 ALLOT_TEST_BACKEND=cuda)

allot_test(cuda_real_library_tests RealLibrariesTest.cpp
           LINK allot_codegen allot_cuda_deviceless allot_cuda_emitter allot_frontend allot_plan_builder allot_runtime)
# With no cache for the loader, NVRTC's builtins are found only as they would be in a folder of pip's.
add_test(NAME cuda_nvrtc_builtins COMMAND /lib64/ld-linux-x86-64.so.2 --inhibit-cache
         $<TARGET_FILE:cuda_real_library_tests> --gtest_filter=RealNvrtc.* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# cuDNN compiles its attention engines as it plans them, and needs a driver to hand them to.
add_library(stand_in_driver SHARED ${PROJECT_SOURCE_DIR}/tests/cuda_double/StandInDriver.cpp)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-in-driver)
allot_test(cuda_real_attention_tests RealAttentionTest.cpp LINK allot_cuda_deviceless allot_plan_builder allot_runtime)
add_dependencies(cuda_real_attention_tests stand_in_driver)
set_property(TEST cuda_real_attention_tests APPEND PROPERTY ENVIRONMENT_MODIFICATION
             LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/stand-in-driver)

# run_on_double(NAME PROGRAM FILTER [VARIABLE=VALUE...]): runs some of the CPU's tests through the CUDA plug-in.
function(run_on_double name program filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_filter=${filter} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  allot_test_on_double(${name} 8 ALLOT_TEST_BACKEND=cuda ${ARGN})
endfunction()

set(sessions "Session.Trains*:Session.Supplies*:Session.Reports*")
run_on_double(cuda_runtime runtime_tests "Conversions.*:Matmul.*:Convolution.*:Attention.*:${sessions}-*.SumInRankOrder")
run_on_double(cuda_runtime_on_one_gpu runtime_tests "Conversions.*:${sessions}" ALLOT_TEST_GPUS=1)
run_on_double(cuda_op_table endtoend_tests "OpTable.*")
run_on_double(cuda_any_placement endtoend_tests "AnyPlacement.*")
run_on_double(cuda_precision_and_inference training_tests "Bf16.*:Inference.*-*.TakesRandomNetworks")
run_on_double(cuda_micro_batches training_tests "AnyPipeline.*:MicroBatches.Divide*:MicroBatches.Keep*"
              ALLOT_RANDOM_GRAPHS=5)
run_on_double(cuda_own_loop_and_sort training_tests "OwnLoop.*:Sort.*")
run_on_double(cuda_lengths training_tests "*Lengths.*" ALLOT_RANDOM_GRAPHS=3)
run_on_double(cuda_any_placement_on_two_gpus endtoend_tests "AnyPlacement.*" ALLOT_TEST_GPUS=2)

allot_python_tests(test_cuda_commands.py)
allot_test_on_double(test_cuda_commands 4)
