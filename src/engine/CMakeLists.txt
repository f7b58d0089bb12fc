find_package(flatbuffers REQUIRED)
ingot_component(engine INTO ingot_core LIBRARIES flatbuffers::flatbuffers)
set_property(SOURCE engine_file.cpp PROPERTY COMPILE_DEFINITIONS INGOT_RELEASE="${PROJECT_VERSION}")
