find_package(flatbuffers REQUIRED)
ingot_component(plugins INTO ingot_core LIBRARIES flatbuffers::flatbuffers)
