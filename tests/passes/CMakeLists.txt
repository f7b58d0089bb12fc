ingot_test(passes)
add_dependencies(passes_test ingot_cpu)
