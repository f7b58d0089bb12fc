ingot_test(passes)
