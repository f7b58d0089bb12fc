# The parser library exports only its public entry, so the runner links the importer's objects.
find_package(ONNX CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(onnx_runner runner.cpp)
target_link_libraries(onnx_runner PRIVATE ingot_test_options ingot_core ingot_onnx_objects nlohmann_json::nlohmann_json)
