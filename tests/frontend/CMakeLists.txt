find_package(ONNX REQUIRED CONFIG)

allot_test(frontend_tests
  ChainTest.cpp LayersTest.cpp Models.cpp NumbersTest.cpp OnnxErrorsTest.cpp OnnxFileTest.cpp OnnxGraphTest.cpp
  LINK allot_codegen allot_frontend allot_runtime ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
add_dependencies(frontend_tests allot-cpu)
