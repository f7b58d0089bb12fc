ingot_test(api ingot ingot_onnx)
add_dependencies(api_test ingot_cpu)
