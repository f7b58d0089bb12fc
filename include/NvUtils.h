#pragma once

// Programs for TensorRT 7 and 8 include this header. Its helpers served the RNN layer, which Ingot does not have.

#include "NvInfer.h"
