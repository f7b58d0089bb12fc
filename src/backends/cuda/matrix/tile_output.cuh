#pragma once

#include "backends/cuda/kernels/ampere.cuh"
#include "backends/cuda/matrix/epilogue.cuh"

namespace ingot::cuda {

/// A thread's part in finishing a tile of a product. It is made ahead of the products, and starts loading then.
///
/// The thread has two rows in each of kRowBlocks, and one run in each group of 4 * kRun of its warp's kColumns. Those
/// are kUnits runs: by group, then by row. Where kSplit threads share the depth, the one of `rank` finishes kOwnUnits.
/// `Place` maps a row and a group of the thread to a Run.
template <class Settings, int kRowBlocks, int kSplit, class Params, class Place>
class TileOutput {
  using Epilogue = typename Settings::Epilogue;
  using Columns = typename Epilogue::Columns;
  using Sum = typename Epilogue::Sum;
  static constexpr int kRun = Epilogue::kRun, kFours = kRun / 4, kGroups = Settings::kColumns / (4 * kRun);
  static constexpr bool kSpread = Settings::kSpreadColumns;

 public:
  static constexpr int kThreadRows = 2 * kRowBlocks, kUnits = kThreadRows * kGroups, kOwnUnits = kUnits / kSplit;
  using Sums = Sum[kRowBlocks][Settings::kColumns / 2];

  static __forceinline__ Vector<Sum, kRun> unit_of(const Sums& sums, int unit) {
    return run_of<kRun>(sums[unit % kThreadRows / 2], unit % 2, unit / kThreadRows);
  }

  __forceinline__ TileOutput(const Params& p, const Place& place, unsigned rank) : p_(p), place_(place), rank_(rank) {
#pragma unroll
    for (int unit = 0; unit < kOwnRows; ++unit) {
      if (const Run run = locate(unit); run.row_exists) rows_[unit].load(p, run.row);
    }
    if constexpr (kSpread) load_spread_columns();
#pragma unroll
    for (int unit = 0; unit < kOwnUnits; ++unit) {
      if (!kSpread && unit % kSharing == 0) columns_[unit / kSharing].load(p, locate(unit));
      if (Settings::kEarlyElements) load_elements(unit);
    }
  }

  /// Call it once before `finish`, when the loads have had time to arrive.
  __forceinline__ void settle() {
#pragma unroll
    for (auto& row : rows_) row.settle();
  }

  // With a split, each thread sends the others their units of its sums. `partials` is where this thread's come, and
  // `pitch` the bytes from one piece to the next.

  template <class Send>
  static __forceinline__ void share(const Sums& sums, unsigned rank, unsigned partials, unsigned pitch, Send send) {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const auto pieces = bit_cast<Vector<uint4, kFours>>(unit_of(sums, unit));
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        send(unit / kOwnUnits, partials + piece_of(rank, unit % kOwnUnits, i) * pitch, pieces.at[i]);
      }
    }
  }

  __forceinline__ void finish_shared(Status& status, unsigned partials, unsigned pitch) {
    const auto total_of = [&](int unit) {
      Vector<Sum, kRun> total{};
#pragma unroll
      for (int i = 0; i < kSplit * kFours; ++i) {
        const auto part =
            bit_cast<Vector<Sum, 4>>(read_shared(partials + piece_of(i / kFours, unit, i % kFours) * pitch));
#pragma unroll
        for (int j = 0; j < 4; ++j) total.at[i % kFours * 4 + j] += part.at[j];
      }
      return total;
    };
    finish_units(status, total_of, [](int, const auto&) {});
  }

  /// Without a split. It calls `hand(unit, values)` with what a sequel reads.
  template <class Hand>
  __forceinline__ void finish(Status& status, const Sums& sums, Hand hand) {
    finish_units(status, [&](int unit) { return unit_of(sums, unit); }, hand);
  }
  __forceinline__ void finish(Status& status, const Sums& sums) {
    finish(status, sums, [](int, const auto&) {});
  }

 private:
  /// How many units in a row have the same columns.
  static constexpr int kSharing = kSplit == 1 ? kThreadRows : 1;
  static constexpr int kOwnRows = kOwnUnits < kThreadRows ? kOwnUnits : kThreadRows;
  /// Without kEarlyElements, loads run this far ahead of stores.
  static constexpr int kLateUnits = kOwnUnits < 32 / kRun ? kOwnUnits : 32 / kRun;

  static __forceinline__ unsigned piece_of(unsigned sender, int own_unit, int four) {
    return (sender * kOwnUnits + own_unit) * kFours + four;
  }
  __forceinline__ unsigned index_of(int own_unit) const { return (kSplit > 1 ? rank_ * kOwnUnits : 0) + own_unit; }
  __forceinline__ Run locate(int own_unit) const {
    return place_(index_of(own_unit) % kThreadRows, index_of(own_unit) / kThreadRows);
  }

  __forceinline__ void load_elements(int unit) {
    if (const Run run = locate(unit); run.exists()) elements_[unit].load(p_, run.row, run.column, run.count);
  }

  template <class TotalOf, class Hand>
  __forceinline__ void finish_units(Status& status, TotalOf total_of, Hand hand) {
    constexpr int kAhead = Settings::kEarlyElements ? kOwnUnits : kLateUnits;
    Moments moments[kThreadRows];
#pragma unroll
    for (int unit = 0; unit < kLateUnits && !Settings::kEarlyElements; ++unit) load_elements(unit);
#pragma unroll
    for (int unit = 0; unit < kOwnUnits; ++unit) {
      if (unit + kAhead < kOwnUnits) load_elements(unit + kAhead);
      RunColumns<Epilogue>& columns = columns_[kSpread ? 0 : unit / kSharing];
      if (kSpread && unit % kSharing == 0) gather_columns(columns, index_of(unit) / kThreadRows);
      const Run run = locate(unit);
      const auto values =
          finish_run<Epilogue>(p_, status, run, total_of(unit), columns, rows_[unit % kThreadRows], elements_[unit]);
      hand(unit, values);
      if constexpr (Epilogue::kMomentsLength > 0) {
        constexpr int kLength = Epilogue::kMomentsLength, kPartGroups = kLength / (4 * kRun);
        static_assert(kPartGroups == 1 || (kSplit == 1 && kGroups % kPartGroups == 0));
        moments[unit % kThreadRows].add(values);
        if ((unit / kThreadRows + 1) % kPartGroups != 0) continue;
        moments[unit % kThreadRows].template flush<kLength>(
            Epilogue::moments(p_, run.row, unsigned(run.column) / kLength), run.exists());
      }
    }
  }

  // All eight quads of a warp need the same column operands. Where registers are short, each holds an eighth of them.

  __forceinline__ void load_spread_columns() {
#pragma unroll
    for (int i = 0; i < kSpreadFours; ++i) {
      const unsigned four = i * 8 + threadIdx.x % 32 / 4;
      const Run run = place_(0, four / kFours);
      const int skipped = four % kFours * 4;
      if (four < kGroups * kFours && run.count > skipped)
        spread_[i].load(p_, 0, run.column + skipped, run.count - skipped);
    }
  }

  __forceinline__ void gather_columns(RunColumns<Epilogue>& columns, unsigned group) const {
    if constexpr (sizeof(Columns) >= 4) {
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        const unsigned four = group * kFours + i;
        auto words = bit_cast<Words>(spread_[kSpreadFours > 1 ? four / 8 : 0]);
#pragma unroll
        for (unsigned& word : words.at) word = __shfl_sync(kAllLanes, word, four % 8 * 4 + threadIdx.x % 4);
        columns.fours[i] = bit_cast<Columns>(words);
      }
    }
  }

  static constexpr int kSpreadFours = (kGroups * kFours + 7) / 8;
  struct Words {
    unsigned at[(sizeof(Columns) + 3) / 4];
  };

  const Params& p_;
  const Place place_;
  const unsigned rank_;
  Columns spread_[kSpreadFours];
  RunColumns<Epilogue> columns_[kSpread ? 1 : kOwnUnits / kSharing];
  typename Epilogue::Rows rows_[kOwnRows];
  typename Epilogue::Elements elements_[kOwnUnits];
};

template <class Settings, int kRowBlocks, int kSplit, class Params, class Place>
__forceinline__ auto begin_output(const Params& p, const Place& place, unsigned rank = 0) {
  return TileOutput<Settings, kRowBlocks, kSplit, Params, Place>(p, place, rank);
}

}  // namespace ingot::cuda
