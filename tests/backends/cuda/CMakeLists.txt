ingot_test(cuda)
target_include_directories(cuda_test SYSTEM PRIVATE ${INGOT_CUDA_INCLUDE})
