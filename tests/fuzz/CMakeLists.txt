# Each .cpp file is a libFuzzer target, NAME_fuzzer, which the asan preset links and run.py runs. The other presets only
# compile it.
find_package(ONNX CONFIG REQUIRED)

# As an archive, of which the linker takes only the readers and leaves trtexec's main().
add_library(trtexec_parts STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:ingot_trtexec_objects>)
target_include_directories(trtexec_parts INTERFACE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(trtexec_parts INTERFACE miniz::miniz ingot)

function(ingot_fuzzer name)
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES "fuzzer-no-link")
    add_executable(${name}_fuzzer ${name}.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}.cpp)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ingot_test_options ingot_core ${ARGN})
  target_precompile_headers(${name}_fuzzer REUSE_FROM ingot_test_precompiled)
endfunction()

find_package(miniz REQUIRED)
ingot_fuzzer(calibration_cache)
ingot_fuzzer(engine)
ingot_fuzzer(npy trtexec_parts)
ingot_fuzzer(onnx ingot_onnx_objects ONNX::onnx_proto protobuf::libprotobuf)
ingot_fuzzer(shapes trtexec_parts)
ingot_fuzzer(timing_cache)
