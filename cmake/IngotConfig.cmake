# find_package(Ingot) defines two targets:
#   Ingot::ingot   the builder, the runtime and the stock plugins
#   Ingot::onnx    the ONNX parser; it brings Ingot::ingot with it

if(TARGET Ingot::ingot)
  return()
endif()

get_filename_component(_ingot_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(Ingot::ingot SHARED IMPORTED)
set_target_properties(Ingot::ingot PROPERTIES
  IMPORTED_LOCATION "${_ingot_prefix}/lib/libingot.so"
  INTERFACE_INCLUDE_DIRECTORIES "${_ingot_prefix}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_11)

add_library(Ingot::onnx SHARED IMPORTED)
set_target_properties(Ingot::onnx PROPERTIES
  IMPORTED_LOCATION "${_ingot_prefix}/lib/libingot_onnx.so"
  INTERFACE_LINK_LIBRARIES Ingot::ingot)

unset(_ingot_prefix)
