ingot_test(build GTest::gmock)
add_dependencies(build_test ingot_cpu)
