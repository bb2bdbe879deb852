find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)

allot_library(allot_frontend GLOB *.cpp */*.cpp onnx/ops/*.cpp LINK allot_graph)
target_link_libraries(allot_frontend PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

# Generated at configure time, so that lint finds the header without a build.
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/layers/layers.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
if(${schema} IS_NEWER_THAN ${generated}/frontend/layers/layers.pb.h)
  get_target_property(protoc protobuf::protoc LOCATION)
  file(MAKE_DIRECTORY ${generated})
  execute_process(COMMAND ${protoc} -I${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${schema} COMMAND_ERROR_IS_FATAL ANY)
endif()
target_sources(allot_frontend PRIVATE ${generated}/frontend/layers/layers.pb.cc)
target_include_directories(allot_frontend SYSTEM PRIVATE ${generated})
