ingot_test(plan)
