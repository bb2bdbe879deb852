# One process runs them all, since PyTorch is slow to import. ./dev test names an interpreter that has it.
add_test(NAME test_pytorch COMMAND sh -c "exec \"\${ALLOT_TEST_PYTHON:?run this through ./dev test}\" -B -m unittest"
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(test_pytorch PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;OMP_WAIT_POLICY=passive")
