find_package(hwy CONFIG REQUIRED)

ingot_test(cpu hwy::hwy)
target_sources(cpu_test PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/cpu/thread_pool.cpp)
add_dependencies(cpu_test ingot_cpu)
