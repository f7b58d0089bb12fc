#pragma once

// Sort.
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
      for_each_entry<Config::kLanes>(entries_of(p, status, Block::row()), Block::lane(), length,
                                     [&](Position /*place*/, const Entry& entry) {
                                       if (rank == 0 || previous < entry) least = Least::apply(least, entry);
                                     });
      previous = Block::template total<Least>(least);
      if (Block::lane() == 0) emit(p, status, Block::row(), rank, previous.position);
    }
    status.report(p);
  }

  /// For any count, with no workspace.
  template <class Params>
  static __device__ __forceinline__ void sort(const Params& p, Position length, Position count) {
    Status status;
    const Chunk chunk(length);
    rank_chunk(p, status, chunk, entries_of(p, status, chunk.row), length, count);
    status.report(p);
  }

  /// The first of two launches for the best few of a long row: lists the best `count` of each chunk.
  template <class Params>
  static __device__ __forceinline__ void shortlist(const Params& p, Position length, Position count, void* list) {
    Status status;
    const Chunk chunk(length);
    const Entry* sorted = sort_chunk(p, chunk, entries_of(p, status, chunk.row));
    if (threadIdx.x < count)
      static_cast<Entry*>(list)[static_cast<long long>(blockIdx.x) * count + threadIdx.x] = sorted[threadIdx.x];
    status.report(p);
  }

  /// The second. `length` is that of a row's list.
  template <class Params>
  static __device__ __forceinline__ void sort_shortlist(const Params& p, Position length, Position count,
                                                        const void* list) {
    Status status;
    const Chunk chunk(length);
    const Entry* listed = static_cast<const Entry*>(list) + chunk.row * length;
    rank_chunk(p, status, chunk, [&](Position place) { return listed[place]; }, length, count);
    status.report(p);
  }

 private:
  static constexpr int kChunk = 2 * Config::kThreads;

  /// The part of a row that a block sorts.
  struct Chunk {
    long long row;
    Position first, size;

    __device__ __forceinline__ explicit Chunk(Position length) {
      const Position chunks = (length - 1) / kChunk + 1;
      row = blockIdx.x / chunks;
      first = blockIdx.x % chunks * kChunk;
      size = scalar::min<Position>(kChunk, length - first);
    }
  };

  /// No two real ones are equal, which makes the sort stable.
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

  /// A function from a position to its entry.
  template <class Params>
  static __device__ __forceinline__ auto entries_of(const Params& p, Status& status, long long row) {
    return [&p, &status, row](Position position) {
      const Key key = ascending_key(Element(p, row, position).read(status).at[0]);
      return Entry{Config::kDescending ? ~key : key, position};
    };
  }

  /// Visits the places lane, lane + kStep, ..., with several loads under way.
  template <int kStep, class Entries, class Visit>
  static __device__ __forceinline__ void for_each_entry(const Entries& entry_at, int lane, Position length,
                                                        const Visit& visit) {
    constexpr int kBatch = 8;
    for (Position left = length - lane; left > 0; left -= kBatch * kStep) {
      const auto entries =
          make_array<kBatch>([&](int i) { return entry_at(length - scalar::max<Position>(left - i * kStep, 1)); });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i * kStep < left) visit(length - (left - i * kStep), entries.at[i]);
      }
    }
  }

  template <class Params>
  static __device__ __forceinline__ void emit(const Params& p, Status& status, long long row, Position rank,
                                              Position position) {
    Values(p, row, rank).write(status, Element(p, row, position).read(status));
    Positions(p, row, rank).write(status, {{position}});
  }

  /// Waits for the previous kernel, and sorts in shared memory with Batcher's bitonic network.
  template <class Params, class Entries>
  static __device__ __forceinline__ const Entry* sort_chunk(const Params& p, const Chunk& chunk,
                                                            const Entries& entry_at) {
    __shared__ Entry sorted[kChunk];
    wait_for_previous_kernel(p);
    for (int i = threadIdx.x; i < kChunk; i += Config::kThreads) {
      sorted[i] = i < chunk.size ? entry_at(chunk.first + i) : Least::identity();
    }
    for (unsigned run = 2; run <= kChunk; run *= 2) {
      for (unsigned distance = run / 2; distance > 0; distance /= 2) {
        __syncthreads();
        const unsigned low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
        const Entry a = sorted[low], b = sorted[low + distance];
        if ((b < a) == ((low & run) == 0)) sorted[low] = b, sorted[low + distance] = a;
      }
    }
    __syncthreads();
    return sorted;
  }

  /// An entry's rank is its place in its chunk plus the number of entries of other chunks that precede it, which the
  /// block counts by reading the rest of the row.
  template <class Params, class Entries>
  static __device__ __forceinline__ void rank_chunk(const Params& p, Status& status, const Chunk& chunk,
                                                    const Entries& entry_at, Position length, Position count) {
    const Entry* sorted = sort_chunk(p, chunk, entry_at);
    const int kept = static_cast<int>(scalar::min(chunk.size, count));
    Array<Position, 2> preceding{};
    if (length > kChunk) preceding = count_preceding(entry_at, length, chunk.first, sorted, kept);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int place = 2 * threadIdx.x + i;
      const Position rank = place + preceding.at[i];
      if (place < kept && rank < count) emit(p, status, chunk.row, rank, sorted[place].position);
    }
  }

  /// For the thread's two places among the first `kept` of the chunk that starts at `first`.
  template <class Entries>
  static __device__ __forceinline__ Array<Position, 2> count_preceding(const Entries& entry_at, Position length,
                                                                       Position first, const Entry* sorted, int kept) {
    // Of the entries that fall just ahead of each place. Integer atomics give the same sums in any order.
    __shared__ typename Config::Counter gaps[kChunk];
    gaps[2 * threadIdx.x] = gaps[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    const Entry last = sorted[kept - 1];
    for_each_entry<Config::kThreads>(entry_at, threadIdx.x, length, [&](Position origin, const Entry& entry) {
      if (last < entry || is_index(origin - first, kChunk)) return;
      int place = 0;
      for (int step = kChunk / 2; step > 0; step /= 2) {
        if (sorted[place + step - 1] < entry) place += step;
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
