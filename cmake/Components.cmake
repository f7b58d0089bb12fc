# How a folder of sources becomes part of a target.

enable_testing()
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# CUDA's headers. Its libraries are opened at run time and never linked.
find_path(INGOT_CUDA_INCLUDE cuda.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED NO_CMAKE_SYSTEM_PATH)

option(INGOT_WARNINGS_ARE_ERRORS "Off where instrumentation makes the compiler warn wrongly" ON)

add_library(ingot_options INTERFACE)
target_include_directories(ingot_options INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ingot_options INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(ingot_options INTERFACE
  -Wall -Wextra $<$<BOOL:${INGOT_WARNINGS_ARE_ERRORS}>:-Werror> -Wno-missing-field-initializers -Wno-sign-compare
  -fno-semantic-interposition)

# The standard library and fmt are most of what a source file parses, so they are parsed once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
add_library(ingot_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(ingot_precompiled PRIVATE ingot_options)
target_precompile_headers(ingot_precompiled PRIVATE
  <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric> <optional> <ranges>
  <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)

# ingot_component(NAME INTO target [HOT] [LIBRARIES ...])
#
# Compiles every .cpp file below the current folder into `target`, as the object library ingot_NAME_objects.
# Code that decides is compiled at -O1, which halves the build; HOT marks code that loops over tensor elements.
function(ingot_component name)
  cmake_parse_arguments(ARG "HOT" "INTO" "LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  set(objects ingot_${name}_objects)
  add_library(${objects} OBJECT ${sources})
  target_link_libraries(${objects} PRIVATE ingot_options ${ARG_LIBRARIES})
  if(ARG_HOT)
    target_compile_options(${objects} PRIVATE -O3)
  else()
    target_precompile_headers(${objects} REUSE_FROM ingot_precompiled)
  endif()
  target_link_libraries(${ARG_INTO} PRIVATE ${objects})
endfunction()
