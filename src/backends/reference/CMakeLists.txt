ingot_component(reference INTO ingot_core)

# Constant folding sends whole weight tensors through these loops.
set_source_files_properties(elementwise.cpp products.cpp strided_copy.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
