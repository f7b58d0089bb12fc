#pragma once

// Programs for TensorRT 7 and 8 include this header. Ingot has none of its helpers for reordering weights.

#include "NvInfer.h"
