ingot_component(plan INTO ingot_core)
set_source_files_properties(trace.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${INGOT_CUDA_INCLUDE}")
