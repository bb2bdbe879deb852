find_package(ONNX REQUIRED CONFIG)

allot_test(frontend_tests
  ChainTest.cpp LayersTest.cpp Models.cpp OnnxErrorsTest.cpp OnnxFileTest.cpp OnnxGraphTest.cpp
  LINK allot_frontend ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
