find_package(miniz REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(indicators REQUIRED)

# The report's page, with its style and script inside it, as a C++ string.
foreach(part IN ITEMS html css js)
  file(READ page/report.${part} report_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/report.${part})
endforeach()
string(CONFIGURE "${report_html}" report_page @ONLY)
configure_file(page/report_page.h.in report_page.h @ONLY)

add_executable(trtexec)
ingot_component(trtexec INTO trtexec LIBRARIES indicators::indicators miniz::miniz nlohmann_json::nlohmann_json)
target_include_directories(ingot_trtexec_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(trtexec PRIVATE ingot ingot_onnx)
# The CPU module is opened at run time.
add_dependencies(trtexec ingot_cpu)
