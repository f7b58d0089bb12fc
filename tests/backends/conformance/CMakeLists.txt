ingot_test(conformance)
