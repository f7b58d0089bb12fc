# Writes OUTPUT, a C++ file that defines kernel_headers() from the files HEADERS, named relative to ROOT.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(RELATIVE_PATH name ${ROOT} ${header})
  file(READ ${header} text)
  string(APPEND entries "{\"${name}\", R\"ingot(${text})ingot\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/kernel_headers.h\"
std::span<const ingot::cuda::KernelHeader> ingot::cuda::kernel_headers() {
  static constexpr KernelHeader kHeaders[] = {${entries}};
  return kHeaders;
}
")
