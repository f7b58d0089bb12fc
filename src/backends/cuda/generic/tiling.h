#pragma once

// What the generic families share when they choose a launch's shape and describe it.

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/source.h"
#include "backends/cuda/target.h"
#include "plan/tactic.h"

namespace ingot::cuda {

constexpr int64_t kRegistersPerMultiprocessor = 65536;
constexpr int64_t kClusterBlocks = 8;  ///< The most that every GPU with clusters allows.

inline int64_t floor_power_of_two(int64_t n) { return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(n))); }
inline int64_t ceil_power_of_two(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

/// The least that covers `total` in as few equal parts as parts of `most` would. At least 1.
int64_t even_share(int64_t total, int64_t most);

template <class T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

/// What kernels do arithmetic on `dtype` in.
inline DType computed_dtype(DType dtype) { return is_float(dtype) ? accumulator_of(dtype) : dtype; }
/// The struct in lanes.cuh that combines values of `dtype`.
std::string combiner(Combine combine, DType dtype);

/// The elements in the widest access, of 16 bytes.
inline int64_t vector_width(DType dtype) { return 16 / size_of(dtype); }
/// The same, but no more than always divide `extent`, and at most 8.
int64_t vector_width(DType dtype, const Dim& extent);

/// The narrowest dtype among the operands. Its accesses need the most elements to be wide.
DType narrowest_dtype(const Problem& problem);

/// Whether `input` is constant, of a fixed shape, and is the core's second operand. False for -1.
bool is_weights(const Problem& problem, const Node& core, int input);
/// Gives an operand the strides that it has once it is packed with its axes in this order.
void lay_out(Operand& operand, const Ints& order);

/// What one launch does, at the typical shape.
struct Work {
  Dim blocks;
  int64_t threads;         ///< Of a block.
  double bytes;            ///< To and from device memory.
  double instructions;     ///< Of a thread.
  double round_trips = 1;  ///< How often a thread waits for memory.
  int64_t registers = 40;  ///< Of a thread.
};

double estimate_us(const Work& work, const Target& target);
/// Of all operands, each element once.
double operand_bytes(const Problem& problem);
/// Roughly, the instructions that the group's pointwise nodes take for one element.
double pointwise_instructions(const Problem& problem);
/// The `count` candidates with the best estimates, in that order.
std::vector<Candidate> best(std::vector<Candidate> candidates, size_t count);

/// Declares the struct `Config`, with an `int` constant for each of the tactic's parameters (`tile_rows` becomes
/// `kTileRows`) and the given type aliases.
void declare_config(KernelWriter& writer, const Tactic& tactic,
                    std::initializer_list<std::pair<std::string_view, std::string_view>> types = {});

/// A launch of a one-dimensional grid, for KernelWriter::finish.
Launch launch_of(std::string name, const Dim& blocks, int64_t threads);

}  // namespace ingot::cuda
