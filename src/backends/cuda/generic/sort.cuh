#pragma once

// Sort, with no workspace.
//   Element(p, row, position).read() -> one element
//   Values(p, row, rank).write(one element), and Positions likewise

#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config, class Element, class Values, class Positions>
struct Sorter {
  using T = typename Config::Total;
  using Key = typename Config::Key;
  using Position = typename Config::Position;

  /// For a few results: each is the least entry beyond the one before.
  template <class Params>
  static __device__ __forceinline__ void select(const Params& p, Position length, Position count) {
    using Block = Lanes<Config::kThreads, Config::kLanes>;
    wait_for_previous_kernel(p);
    Status status;
    Entry previous{};
    for (Position rank = 0; rank < count; ++rank) {
      Entry least = Least::identity();
      for_each_entry<Config::kLanes>(p, status, Block::row(), Block::lane(), length, [&](const Entry& entry) {
        if (rank == 0 || previous < entry) least = Least::apply(least, entry);
      });
      previous = Block::template total<Least>(least);
      if (Block::lane() == 0) emit(p, status, Block::row(), rank, previous.position);
    }
    status.report(p);
  }

  /// For any count. A block sorts one chunk of a row in shared memory. An entry's rank is its place there plus the
  /// number of entries of other chunks that precede it, which the block counts by reading the rest of the row.
  template <class Params>
  static __device__ __forceinline__ void sort(const Params& p, Position length, Position count) {
    __shared__ Entry chunk[kChunk];
    const Position chunks = (length - 1) / kChunk + 1;
    const long long row = blockIdx.x / chunks;
    const Position first = blockIdx.x % chunks * kChunk;
    const Position size = scalar::min<Position>(kChunk, length - first);
    const int kept = static_cast<int>(scalar::min(size, count));

    wait_for_previous_kernel(p);
    Status status;
    for (int i = threadIdx.x; i < kChunk; i += Config::kThreads) {
      chunk[i] = i < size ? entry_at(p, status, row, first + i) : Least::identity();
    }
    sort_chunk(chunk);

    Array<Position, 2> preceding{};
    if (chunks > 1) preceding = count_preceding(p, status, row, length, first, chunk, kept);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int place = 2 * threadIdx.x + i;
      const Position rank = place + preceding.at[i];
      if (place < kept && rank < count) emit(p, status, row, rank, chunk[place].position);
    }
    status.report(p);
  }

 private:
  static constexpr int kChunk = 2 * Config::kThreads;

  /// No two are equal, which makes the sort stable.
  struct Entry {
    Key key;
    Position position;
    __device__ __forceinline__ bool operator<(const Entry& other) const {
      return key < other.key || (key == other.key && position < other.position);
    }
  };

  struct Least {
    static __device__ __forceinline__ Entry identity() { return {~Key{0}, extreme<Position, true>()}; }
    static __device__ __forceinline__ Entry apply(const Entry& a, const Entry& b) { return b < a ? b : a; }
  };

  /// Ascends as Sort does: NaN is the largest value, and the zeros are equal.
  static __device__ __forceinline__ Key ascending_key(T value) {
    constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
    if constexpr (scalar::Real<T>) {
      const Key bits = value == 0 ? 0 : bit_cast<Key>(value);
      return value != value ? ~Key{0} : bits & kSign ? ~bits : bits | kSign;
    } else {
      return static_cast<Key>(value) ^ (scalar::detail::kSigned<T> ? kSign : 0);
    }
  }

  template <class Params>
  static __device__ __forceinline__ Entry entry_at(const Params& p, Status& status, long long row, Position position) {
    const Key key = ascending_key(Element(p, row, position).read(status).at[0]);
    return {Config::kDescending ? ~key : key, position};
  }

  /// Visits the positions lane, lane + kStep, ..., with several loads under way.
  template <int kStep, class Params, class Visit>
  static __device__ __forceinline__ void for_each_entry(const Params& p, Status& status, long long row, int lane,
                                                        Position length, const Visit& visit) {
    constexpr int kBatch = 8;
    for (Position left = length - lane; left > 0; left -= kBatch * kStep) {
      const auto entries = make_array<kBatch>(
          [&](int i) { return entry_at(p, status, row, length - scalar::max<Position>(left - i * kStep, 1)); });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i * kStep < left) visit(entries.at[i]);
      }
    }
  }

  template <class Params>
  static __device__ __forceinline__ void emit(const Params& p, Status& status, long long row, Position rank,
                                              Position position) {
    Values(p, row, rank).write(status, Element(p, row, position).read(status));
    Positions(p, row, rank).write(status, {{position}});
  }

  /// Batcher's bitonic network.
  static __device__ __forceinline__ void sort_chunk(Entry* chunk) {
    for (unsigned run = 2; run <= kChunk; run *= 2) {
      for (unsigned distance = run / 2; distance > 0; distance /= 2) {
        __syncthreads();
        const unsigned low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
        const Entry a = chunk[low], b = chunk[low + distance];
        if ((b < a) == ((low & run) == 0)) chunk[low] = b, chunk[low + distance] = a;
      }
    }
    __syncthreads();
  }

  /// For the thread's two places among the first `kept` of the chunk that starts at `first`.
  template <class Params>
  static __device__ __forceinline__ Array<Position, 2> count_preceding(const Params& p, Status& status, long long row,
                                                                       Position length, Position first,
                                                                       const Entry* chunk, int kept) {
    // Of the entries that fall just ahead of each place. Integer atomics give the same sums in any order.
    __shared__ typename Config::Counter gaps[kChunk];
    gaps[2 * threadIdx.x] = gaps[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    const Entry last = chunk[kept - 1];
    for_each_entry<Config::kThreads>(p, status, row, threadIdx.x, length, [&](const Entry& entry) {
      if (last < entry || is_index(entry.position - first, kChunk)) return;
      int place = 0;
      for (int step = kChunk / 2; step > 0; step /= 2) {
        if (chunk[place + step - 1] < entry) place += step;
      }
      atomicAdd(&gaps[place], 1);
    });
    __syncthreads();
    const Position even = gaps[2 * threadIdx.x], odd = gaps[2 * threadIdx.x + 1];
    const Position before = Lanes<Config::kThreads, Config::kThreads>::template scan<Sum<Position>>(even + odd).before;
    return {{before + even, before + even + odd}};
  }
};

}  // namespace ingot::cuda
