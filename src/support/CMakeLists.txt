ingot_component(support INTO ingot_core LIBRARIES xxhash)
