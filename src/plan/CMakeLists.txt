ingot_component(plan INTO ingot_core)
