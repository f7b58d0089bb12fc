ingot_test(api ingot ingot_onnx)
add_dependencies(api_test ingot_cpu)

add_library(test_nvtx_printer MODULE nvtx/printer.cpp)
target_include_directories(test_nvtx_printer SYSTEM PRIVATE ${INGOT_CUDA_INCLUDE})

# ingot_header_check(NAME [OPTIONS...]) compiles the public headers as an old client would.
function(ingot_header_check name)
  add_library(${name} OBJECT headers/cxx11.cpp)
  set_target_properties(${name} PROPERTIES CXX_STANDARD 11)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wpedantic -Werror ${ARGN})
  add_dependencies(api_test ${name})
endfunction()
ingot_header_check(headers_without_cuda -DINGOT_NO_CUDA_HEADERS)
ingot_header_check(headers_with_cuda -isystem${INGOT_CUDA_INCLUDE})
