find_package(flatbuffers REQUIRED)
ingot_component(engine INTO ingot_core LIBRARIES flatbuffers::flatbuffers)

# A plan's tactics and packed weights mean what the back ends' code says they mean, so plans are tied to that code.
file(GLOB_RECURSE plan_sources CONFIGURE_DEPENDS ../backends/*.cpp ../backends/*.h ../backends/*.cuh ../plan/*.h codec.cpp)
list(JOIN plan_sources "\n" lines)
file(CONFIGURE OUTPUT plan_sources.txt CONTENT "${lines}" @ONLY)
add_custom_command(OUTPUT release.cpp
  COMMAND ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} -DSOURCES_FILE=plan_sources.txt -DOUTPUT=release.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/release.cmake
  DEPENDS ${plan_sources} ${CMAKE_CURRENT_BINARY_DIR}/plan_sources.txt release.cmake VERBATIM)
add_library(ingot_release OBJECT ${CMAKE_CURRENT_BINARY_DIR}/release.cpp)
target_link_libraries(ingot_core PRIVATE ingot_release)
