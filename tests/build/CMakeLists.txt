ingot_test(build GTest::gmock)
