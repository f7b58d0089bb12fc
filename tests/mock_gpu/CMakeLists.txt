# A stand-in for the GPU's driver. It has a folder of its own, so that only a test which asks for it gets it.

# Whatever Ingot imports and driver.cpp does not define succeeds and does nothing.
set(imports ${PROJECT_SOURCE_DIR}/src/backends/cuda/driver.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${imports})
file(STRINGS ${imports} lines REGEX "^ +INGOT_IMPORT")
list(JOIN lines "\n" lines)
string(REPLACE "\;" "" lines "${lines}")
string(REPLACE "INGOT_IMPORT" "MOCK_IDLE" lines "${lines}")
file(CONFIGURE OUTPUT idle.cpp CONTENT "#include \"mock_gpu/idle.h\"\n${lines}\n")

set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/mock_gpu)
add_library(mock_gpu SHARED driver.cpp ${CMAKE_CURRENT_BINARY_DIR}/idle.cpp)
# Their signatures are not those that they are called by.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/idle.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
target_link_libraries(mock_gpu PRIVATE ingot_test_options)
target_include_directories(mock_gpu SYSTEM PRIVATE ${INGOT_CUDA_INCLUDE})
set_target_properties(mock_gpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})

add_test(NAME api_on_mock_gpu COMMAND api_test --gtest_filter=Allocations.*:MockGpus.*
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(api_on_mock_gpu PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${folder};CUDA_HOME=${folder};INGOT_DEVICE=")
