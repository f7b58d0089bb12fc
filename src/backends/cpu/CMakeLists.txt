find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)

# A module that cpu_device() opens on first use, so that a GPU's users never load its libraries.
add_library(ingot_cpu MODULE)
target_link_libraries(ingot_cpu PRIVATE ingot_core)
ingot_component(cpu INTO ingot_cpu LIBRARIES DNNL::dnnl hwy::hwy)

file(GLOB vector_loops CONFIGURE_DEPENDS simd/*.cpp)
set_source_files_properties(window.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(${vector_loops} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
