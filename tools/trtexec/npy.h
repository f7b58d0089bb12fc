#pragma once

// NumPy's file formats.

#include <map>
#include <string>
#include <string_view>

#include "tensor.h"

namespace trtexec {

bool is_npy(std::string_view bytes);
bool is_npz(std::string_view bytes);

/// Any numeric array, in either byte order and either axis order.
Tensor parse_npy(std::string_view bytes);
/// The arrays of `numpy.savez` or `numpy.savez_compressed`, by name.
std::map<std::string, Tensor> parse_npz(std::string_view bytes);

/// Types that NumPy lacks are written as fp32.
std::string to_npy(const Tensor& tensor);

}  // namespace trtexec
