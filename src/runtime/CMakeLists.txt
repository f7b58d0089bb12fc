ingot_component(runtime INTO ingot_core)
target_include_directories(ingot_runtime_objects SYSTEM PRIVATE ${INGOT_CUDA_INCLUDE})
target_sources(ingot_runtime_objects PRIVATE ../backends/devices.cpp)
