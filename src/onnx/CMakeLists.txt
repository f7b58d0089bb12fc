# Only the generated message classes are used: the operators' meanings are Ingot's own.
find_package(ONNX CONFIG REQUIRED)

add_library(ingot_onnx SHARED)
target_link_libraries(ingot_onnx PRIVATE ingot_core)
ingot_component(onnx INTO ingot_onnx LIBRARIES ONNX::onnx_proto protobuf::libprotobuf)
target_link_options(ingot_onnx PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
