#pragma once

// Sort.
//   Element(p, row, position).read() -> one element
//   Values(p, row, rank).write(one element), and Positions likewise

#include "backends/cuda/generic/cluster.cuh"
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

  /// For up to a chunk of results from a long row, which has a cluster of kSplits blocks. Counts of the entries' digits
  /// narrow down a bound until the entries up to it fit in a chunk. The first block then sorts those.
  template <class Params>
  static __device__ __forceinline__ void sift(const Params& p, Position length, Position count) {
    __shared__ Entry sifted[kChunk];
    __shared__ int size;
    if (threadIdx.x == 0) size = 0;
    wait_for_previous_kernel(p);
    Status status;
    const long long row = blockIdx.x;
    const auto for_own_entries = [&](const auto& visit) {
      for_each_entry<kSplits * Config::kThreads>(entries_of(p, status, row),
                                                 blockIdx.y * Config::kThreads + threadIdx.x, length,
                                                 [&](Position /*place*/, const Entry& entry) { visit(entry); });
    };
    if (count == 0) return;
    Bound bound{};
    do {
      narrow(bound, count, for_own_entries);
    } while (bound.ahead + bound.within > kChunk);

    for_own_entries([&](const Entry& entry) {
      if (!(bound.digits < bound.masked(entry))) *in_first_block(&sifted[atomicAdd(in_first_block(&size), 1)]) = entry;
    });
    sync_blocks<kSplits>();
    if (blockIdx.y == 0) {
      const int padded = size <= 2 ? 2 : 1 << (32 - __clz(size - 1));
      for (int i = size + threadIdx.x; i < padded; i += Config::kThreads) sifted[i] = Least::identity();
      sort_entries(sifted, padded);
      for (int rank = threadIdx.x; rank < count; rank += Config::kThreads)
        emit(p, status, row, rank, sifted[rank].position);
    }
    status.report(p);
  }

 private:
  static constexpr int kChunk = 2 * Config::kThreads, kSplits = Config::kSplits;
  using Counter = typename Config::Counter;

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
    __device__ __forceinline__ Entry operator|(const Entry& other) const {
      return {key | other.key, position | other.position};
    }
  };

  struct Least {
    static __device__ __forceinline__ Entry identity() { return {~Key{0}, extreme<Position, true>()}; }
    static __device__ __forceinline__ Entry apply(const Entry& a, const Entry& b) { return b < a ? b : a; }
  };

  /// The leading digits of the last entry that is wanted, in which an entry's position continues its key.
  struct Bound {
    Entry digits, mask;
    Position ahead, within;  ///< How many entries have lower digits, and how many have these.
    int bits;

    __device__ __forceinline__ Entry masked(const Entry& entry) const {
      return {entry.key & mask.key, entry.position & mask.position};
    }
  };

  template <class U>
  static __device__ __forceinline__ U* in_split(U* shared, int split) {
    if constexpr (kSplits > 1) return in_block(shared, split);
    return shared;
  }
  template <class U>
  static __device__ __forceinline__ U* in_first_block(U* shared) {
    return in_split(shared, 0);
  }

  /// Finds the next digit, which has up to kChunk values. Every thread of the cluster gets the same answer.
  template <class ForOwnEntries>
  static __device__ __forceinline__ void narrow(Bound& bound, Position count, const ForOwnEntries& for_own_entries) {
    constexpr int kKeyBits = 8 * sizeof(Key), kAllBits = kKeyBits + 8 * sizeof(Position) - 1;
    __shared__ Counter counts[kChunk];
    __shared__ Bound narrowed;
    const bool is_of_key = bound.bits < kKeyBits;
    const int left = (is_of_key ? kKeyBits : kAllBits) - bound.bits;
    const int width = scalar::min(left, Config::kDigitBits), shift = left - width, all = (1 << width) - 1;

    counts[2 * threadIdx.x] = counts[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    for_own_entries([&](const Entry& entry) {
      const Entry leading = bound.masked(entry);
      if (leading.key != bound.digits.key || leading.position != bound.digits.position) return;
      atomicAdd(&counts[(is_of_key ? int(entry.key >> shift) : int(entry.position >> shift)) & all], 1);
    });
    sync_blocks<kSplits>();
    Position own[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSplits; ++i) own[i % 2] += *in_split(&counts[2 * threadIdx.x + i % 2], i / 2);
    Position ahead =
        bound.ahead + Lanes<Config::kThreads, Config::kThreads>::template scan<Sum<Position>>(own[0] + own[1]).before;
#pragma unroll
    for (int i = 0; i < 2; ahead += own[i++]) {
      if (ahead >= count || count > ahead + own[i]) continue;
      const auto placed = [&](int digit) {
        return is_of_key ? Entry{Key(digit) << shift, 0} : Entry{0, Position(digit) << shift};
      };
      narrowed = {bound.digits | placed(2 * threadIdx.x + i), bound.mask | placed(all), ahead, own[i],
                  bound.bits + width};
    }
    sync_blocks<kSplits>();
    bound = narrowed;
  }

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

  /// Batcher's bitonic network, on a power of two of entries in shared memory.
  static __device__ __forceinline__ void sort_entries(Entry* entries, unsigned size) {
    for (unsigned run = 2; run <= size; run *= 2) {
      for (unsigned distance = run / 2; distance > 0; distance /= 2) {
        __syncthreads();
        const unsigned low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
        if (low >= size) continue;
        const Entry a = entries[low], b = entries[low + distance];
        if ((b < a) == ((low & run) == 0)) entries[low] = b, entries[low + distance] = a;
      }
    }
    __syncthreads();
  }

  /// An entry's rank is its place in its chunk plus the number of entries of other chunks that precede it, which the
  /// block counts by reading the rest of the row.
  template <class Params, class Entries>
  static __device__ __forceinline__ void rank_chunk(const Params& p, Status& status, const Chunk& chunk,
                                                    const Entries& entry_at, Position length, Position count) {
    __shared__ Entry sorted[kChunk];
    wait_for_previous_kernel(p);
    for (int i = threadIdx.x; i < kChunk; i += Config::kThreads) {
      sorted[i] = i < chunk.size ? entry_at(chunk.first + i) : Least::identity();
    }
    sort_entries(sorted, kChunk);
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
    __shared__ Counter gaps[kChunk];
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
