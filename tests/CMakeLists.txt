find_package(GTest REQUIRED)

add_library(ingot_test_options INTERFACE)
target_include_directories(ingot_test_options INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ingot_test_options INTERFACE ingot_options GTest::gtest)
# Programs would get -fPIE, under which GCC refuses a precompiled header that was made with -fPIC.
target_compile_options(ingot_test_options INTERFACE -O0 -fPIC)

add_library(ingot_test_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(ingot_test_precompiled PRIVATE ingot_test_options)
get_target_property(headers ingot_precompiled PRECOMPILE_HEADERS)
target_precompile_headers(ingot_test_precompiled PRIVATE ${headers} <gtest/gtest.h>)

# Helpers that several suites share.
file(GLOB helpers CONFIGURE_DEPENDS testing/*.cpp)
add_library(ingot_testing STATIC ${PROJECT_BINARY_DIR}/precompiled.cpp ${helpers})
target_link_libraries(ingot_testing PUBLIC ingot_test_options ingot_core)
target_precompile_headers(ingot_testing REUSE_FROM ingot_test_precompiled)

# ingot_test(NAME [LIBRARIES...]) builds the .cpp files of the current folder into bin/NAME_test.
# It runs in the top folder of the checkout, so it names data files relative to that.
function(ingot_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ingot_testing GTest::gtest_main ${ARGN})
  target_precompile_headers(${name}_test REUSE_FROM ingot_test_precompiled)
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt backends/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
