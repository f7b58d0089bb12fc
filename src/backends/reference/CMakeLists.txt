ingot_component(reference INTO ingot_core)

# Constant folding sends whole weight tensors through these loops.
set_source_files_properties(block_walk.cpp elementwise.cpp products.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
