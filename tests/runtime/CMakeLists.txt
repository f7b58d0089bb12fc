ingot_test(runtime GTest::gmock)
