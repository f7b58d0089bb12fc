# Only the generated message classes are used: the operators' meanings are Ingot's own.
find_package(ONNX CONFIG REQUIRED)

add_library(ingot_onnx SHARED)
target_link_libraries(ingot_onnx PRIVATE ingot_core)
ingot_component(onnx INTO ingot_onnx LIBRARIES ONNX::onnx_proto protobuf::libprotobuf)
target_link_options(ingot_onnx PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Under ThreadSanitizer, protobuf's headers give each message a field that its prebuilt library does not have.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
  set_source_files_properties(reader.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread SKIP_PRECOMPILE_HEADERS ON)
endif()
