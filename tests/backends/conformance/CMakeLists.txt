ingot_test(conformance)
target_compile_options(conformance_test PRIVATE -fPIC)
