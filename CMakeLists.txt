cmake_minimum_required(VERSION 3.29)
project(Ingot VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Components.cmake)

# Sources join this library folder by folder. It is private to Ingot's own libraries and tests.
add_library(ingot_core SHARED)

foreach(folder IN ITEMS
    src/support src/ir src/passes src/plan src/backends/reference src/backends/cpu src/backends/cuda src/engine
    src/runtime src/build src/network src/onnx src/plugins src/api tools/trtexec examples tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

include(cmake/Package.cmake)
