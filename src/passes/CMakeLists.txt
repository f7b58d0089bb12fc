ingot_component(passes INTO ingot_core)
