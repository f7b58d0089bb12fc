# The examples are clients like any other, and are run as tests. Their kernels are compiled where nvcc is found.

set(CMAKE_CXX_STANDARD 17)
find_program(INGOT_NVCC nvcc PATHS /usr/local/cuda/bin)
find_program(INGOT_MAKE make)

# ingot_example(NAME [ARGUMENTS...]) builds NAME/main.cpp into bin/NAME_example.
function(ingot_example name)
  add_executable(${name}_example ${name}/main.cpp)
  target_link_libraries(${name}_example PRIVATE ingot)
  target_compile_options(${name}_example PRIVATE -Wall -Wextra -Werror)
  add_test(NAME ${name}_example COMMAND ${name}_example ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

ingot_example(conv_relu)
ingot_example(onnx_dynamic_batch examples/digits/digits.onnx ${CMAKE_CURRENT_BINARY_DIR}/digits.engine)
target_link_libraries(onnx_dynamic_batch_example PRIVATE ingot_onnx)

ingot_example(leaky_relu_plugin)
if(INGOT_NVCC)
  set(kernel ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libleaky_relu_kernel.so)
  add_custom_command(OUTPUT ${kernel} DEPENDS leaky_relu_plugin/kernel.cu leaky_relu_plugin/kernel.h
    COMMAND ${INGOT_NVCC} -shared -Xcompiler -fPIC -Xlinker -soname=libleaky_relu_kernel.so
            -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/leaky_relu_plugin/kernel.cu -o ${kernel})
  add_custom_target(leaky_relu_kernel DEPENDS ${kernel})
  add_dependencies(leaky_relu_plugin_example leaky_relu_kernel)
  target_link_libraries(leaky_relu_plugin_example PRIVATE ${kernel})
  target_compile_definitions(leaky_relu_plugin_example PRIVATE WITH_CUDA)
endif()

if(INGOT_MAKE)
  ingot_example(add_scalar_plugin ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/AddScalarPlugin.so)
  file(GLOB sources add_scalar_plugin/* ${PROJECT_SOURCE_DIR}/include/*.h)
  add_custom_command(OUTPUT ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/AddScalarPlugin.so DEPENDS ${sources}
    COMMAND ${INGOT_MAKE} -sB -f ${CMAKE_CURRENT_SOURCE_DIR}/add_scalar_plugin/Makefile CXX=${CMAKE_CXX_COMPILER}
            NVCC=$<$<BOOL:${INGOT_NVCC}>:${INGOT_NVCC}> INCLUDE=${PROJECT_SOURCE_DIR}/include LIB=.
    WORKING_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} VERBATIM)
  add_custom_target(add_scalar_library DEPENDS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/AddScalarPlugin.so)
  add_dependencies(add_scalar_library ingot)
  add_dependencies(add_scalar_plugin_example add_scalar_library)
endif()
