ingot_test(reference)
