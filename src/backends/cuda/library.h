#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/system.h"

namespace ingot::cuda {

/// Opens one of NVIDIA's libraries by its soname: from Ingot's own folder, the loader's path, or the CUDA toolkit's.
/// Throws kUnsupported with the loader's message, or with the older version that is there instead.
SharedLibrary open_library(std::string_view soname);

/// Loads the library once more, with globals of its own. It takes the file's size in memory for as long as the process
/// runs. Throws kUnsupported where the system allows no such thing.
SharedLibrary load_again(const SharedLibrary& library);

/// Throws kUnsupported if the library lacks the function.
void* find_function(const SharedLibrary& library, const char* name);

/// Why each library that the functions above have found too old is so.
std::vector<std::string> outdated_libraries();

}  // namespace ingot::cuda

#define INGOT_STRINGIFY(name) #name

/// Declares a member that points to the function `name` of `library`, an earlier member. Headers rename many functions
/// by macro (cuMemAlloc to cuMemAlloc_v2), and the extra level of expansion follows them.
#define INGOT_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find_function(library, INGOT_STRINGIFY(name)))
