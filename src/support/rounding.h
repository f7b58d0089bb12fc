#pragma once

// Whole numbers of blocks, for counts that are not negative.

#include <cstdint>

namespace ingot {

constexpr int64_t divide_up(int64_t count, int64_t block) { return (count + block - 1) / block; }
constexpr int64_t round_up(int64_t count, int64_t block) { return divide_up(count, block) * block; }

}  // namespace ingot
