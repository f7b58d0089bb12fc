#pragma once

// The instruction sets that the loops are compiled for: on x86, AVX-512, AVX2 and the baseline. The others would
// lengthen the build and add nothing to f32 arithmetic. Vectors of unknown length cannot be kept in arrays.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
