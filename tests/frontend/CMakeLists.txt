find_package(ONNX REQUIRED CONFIG)

allot_test(frontend_tests
  ChainTest.cpp LayersTest.cpp Models.cpp NumbersTest.cpp OnnxErrorsTest.cpp OnnxFileTest.cpp OnnxGraphTest.cpp
  OperatorTableTest.cpp
  LINK allot_codegen allot_frontend allot_runtime ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
add_dependencies(frontend_tests allot-cpu)

# These export with PyTorch and the onnx package, from the environment that `./dev test` names.
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  add_test(NAME ${name} COMMAND sh -c "exec \"\${ALLOT_TEST_PYTHON:?run this through ./dev test}\" -B -m unittest ${name}"
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
                       ENVIRONMENT "ALLOT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools")
endforeach()
