ingot_test(cuda_generic)
