# NVRTC reads the kernel headers from the library, under their paths below src/.
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS *.cuh ${PROJECT_SOURCE_DIR}/src/ir/scalar.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${embedded} "-DHEADERS=${kernel_headers}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_headers.cmake
  DEPENDS ${kernel_headers} embed_headers.cmake VERBATIM)

ingot_component(cuda INTO ingot_core)
target_sources(ingot_cuda_objects PRIVATE ${embedded})
target_include_directories(ingot_cuda_objects SYSTEM PRIVATE ${INGOT_CUDA_INCLUDE})
