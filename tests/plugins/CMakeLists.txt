add_library(test_creators MODULE library/library.cpp)
target_include_directories(test_creators PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_creators PRIVATE ingot)

ingot_test(plugins GTest::gmock)
add_dependencies(plugins_test ingot_cpu test_creators)
