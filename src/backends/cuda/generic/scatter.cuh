#pragma once

// Scatter, on x as rows that the indices choose among. Updates apply in their order, so results repeat bit for bit.
//   Original(p, row, column).read() -> one element of x
//   Update(p, update, column).read() -> one element of the updates
//   Destination(p, update).read() -> its row, or -1
//   Writer(p, row, column).write(one result)

#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config, class Original, class Update, class Destination, class Writer>
struct Scatterer {
  using T = typename Config::Total;
  static constexpr int kThreads = Config::kThreads, kColumns = Config::kColumns, kDepth = Config::kDepth;
  static constexpr int kOwners = kThreads / kColumns, kRows = kOwners * kDepth;

  /// With no workspace. A block holds kRows x kColumns of the result, and looks through all updates for its own.
  /// One thread owns each element.
  template <class Params>
  static __device__ __forceinline__ void run(const Params& p, long long updates, unsigned column_blocks) {
    __shared__ T held[kDepth][kThreads];
    const Place place(column_blocks);
    wait_for_previous_kernel(p);
    Status status;
#pragma unroll 8
    for (int i = 0; i < kDepth; ++i) held[i][threadIdx.x] = Original(p, place.row(i), place.column).read(status).at[0];

    for (long long first = 0; first < updates; first += kBatch) {
      __shared__ Match matches[kBatch];
      const int count = find_matches(p, status, first, place.first_row, matches);
      for (int i = 0; i < count; ++i) {
        const Match match = matches[i];
        if (match.row % kOwners != place.owner) continue;
        T& element = held[match.row / kOwners][threadIdx.x];
        element = Config::Op::apply(element, Update(p, first + match.update, place.column).read(status).at[0]);
      }
    }
#pragma unroll 8
    for (int i = 0; i < kDepth; ++i) Writer(p, place.row(i), place.column).write(status, {{held[i][threadIdx.x]}});
    status.report(p);
  }

  // Where updates replace, only a row's last one counts. Three launches find it in `latest`, in linear time.

  template <class Params>
  static __device__ __forceinline__ void clear(const Params& p, int* latest, long long rows) {
    wait_for_previous_kernel(p);
    if (thread_in_grid() < rows) latest[thread_in_grid()] = -1;
  }

  template <class Params>
  static __device__ __forceinline__ void mark(const Params& p, int* latest) {
    wait_for_previous_kernel(p);
    Status status;
    const long long row = Destination(p, thread_in_grid()).read(status).at[0];
    if (row >= 0) atomicMax(&latest[row], static_cast<int>(thread_in_grid()));
    status.report(p);
  }

  template <class Params>
  static __device__ __forceinline__ void pick(const Params& p, const int* latest, long long rows,
                                              unsigned column_blocks) {
    const Place place(column_blocks);
    wait_for_previous_kernel(p);
    Status status;
    const auto updates = make_array<kDepth>([&](int i) { return place.row(i) < rows ? latest[place.row(i)] : -1; });
    const auto results = make_array<kDepth>([&](int i) {
      return updates.at[i] < 0 ? Original(p, place.row(i), place.column).read(status)
                               : Update(p, updates.at[i], place.column).read(status);
    });
#pragma unroll
    for (int i = 0; i < kDepth; ++i) Writer(p, place.row(i), place.column).write(status, results.at[i]);
    status.report(p);
  }

 private:
  static constexpr int kBatch = Config::kLookups * kThreads;

  /// The elements that a thread owns.
  struct Place {
    long long first_row, column;
    int owner;

    __device__ __forceinline__ explicit Place(unsigned column_blocks)
        : first_row(static_cast<long long>(blockIdx.x / column_blocks) * kRows),
          column(static_cast<long long>(blockIdx.x % column_blocks) * kColumns + threadIdx.x % kColumns),
          owner(threadIdx.x / kColumns) {}
    __device__ __forceinline__ long long row(int i) const { return first_row + i * kOwners + owner; }
  };

  /// Relative to the batch and to the block.
  struct Match {
    unsigned short update, row;
  };

  /// Lists, in order, the updates of a batch that fall into the block's rows.
  template <class Params>
  static __device__ __forceinline__ int find_matches(const Params& p, Status& status, long long first,
                                                     long long first_row, Match* matches) {
    const int mine = threadIdx.x * Config::kLookups;
    const auto rows = make_array<Config::kLookups>(
        [&](int i) { return Destination(p, first + mine + i).read(status).at[0] - first_row; });
    int count = 0;
#pragma unroll
    for (const long long row : rows.at) count += is_index(row, kRows);

    // The scan's barriers also tell that the previous list is no longer read.
    auto [next, total] = Lanes<kThreads, kThreads>::template scan<Sum<int>>(count);
#pragma unroll
    for (int i = 0; i < Config::kLookups; ++i) {
      if (!is_index(rows.at[i], kRows)) continue;
      matches[next++] = {static_cast<unsigned short>(mine + i), static_cast<unsigned short>(rows.at[i])};
    }
    __syncthreads();
    return total;
  }
};

}  // namespace ingot::cuda
