ingot_component(ir INTO ingot_core)
