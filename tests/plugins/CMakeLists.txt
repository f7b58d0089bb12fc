ingot_test(plugins GTest::gmock)
add_dependencies(plugins_test ingot_cpu)
