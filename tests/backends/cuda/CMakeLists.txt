ingot_test(cuda)
