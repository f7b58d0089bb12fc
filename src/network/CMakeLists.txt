ingot_component(network INTO ingot_core)
