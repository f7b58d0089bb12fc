# The files through which clients find an installed Ingot. scripts/package.py installs them with the rest.

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/IngotConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/IngotConfig.cmake package/IngotConfig.cmake COPYONLY)
configure_file(cmake/ingot.pc.in package/ingot.pc @ONLY)

# What a user runs and installs, without the examples and tests.
add_custom_target(ingot_product)
foreach(target IN ITEMS ingot_core ingot ingot_onnx ingot_cpu trtexec)
  if(TARGET ${target})
    add_dependencies(ingot_product ${target})
  endif()
endforeach()
