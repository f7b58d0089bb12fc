ingot_test(ir)
