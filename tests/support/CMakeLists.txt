ingot_test(support GTest::gmock)
