ingot_component(build INTO ingot_core)
