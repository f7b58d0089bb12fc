# The Python module. It is a client of the public API with a build folder of its own for each Python version.
cmake_minimum_required(VERSION 3.29)
project(IngotPython LANGUAGES CXX)

set(INGOT_BUILD "" CACHE PATH "The build folder that has Ingot's libraries")
set(package ${PROJECT_BINARY_DIR}/ingotrt)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH root)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

file(GLOB headers CONFIGURE_DEPENDS ${root}/include/NvInfer*.h ${root}/include/NvOnnxParser.h)
add_custom_command(OUTPUT enumerations.inc
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/enumerations.py enumerations.inc ${headers}
  DEPENDS enumerations.py ${headers})

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN ingot ${sources} enumerations.inc)
target_include_directories(_core PRIVATE ${root}/include ${PROJECT_BINARY_DIR})
target_compile_definitions(_core PRIVATE INGOT_NO_CUDA_HEADERS)
target_compile_options(_core PRIVATE -Wall -Wextra -Werror)
target_link_libraries(_core PRIVATE ${INGOT_BUILD}/lib/libingot.so ${INGOT_BUILD}/lib/libingot_onnx.so)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

nanobind_add_stub(stub MODULE _core INCLUDE_PRIVATE OUTPUT ${package}/_core.pyi MARKER_FILE ${package}/py.typed
  PATTERN_FILE ${PROJECT_SOURCE_DIR}/stub_patterns.txt PYTHON_PATH ${package} DEPENDS _core)

file(MAKE_DIRECTORY ${package})
file(GLOB old_links ${package}/*.py)
foreach(link IN LISTS old_links)
  file(REMOVE ${link})
endforeach()
file(GLOB modules CONFIGURE_DEPENDS ingotrt/*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
