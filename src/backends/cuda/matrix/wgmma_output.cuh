#pragma once

#include "backends/cuda/matrix/epilogue.cuh"

namespace ingot::cuda {

/// A thread's part in finishing one tile of wgmma.cuh. It is made ahead of the products, and starts loading then.
///
/// The thread's results are kUnits runs: by column, then by row block, then by half. It finishes kOwnUnits of them,
/// which are all unless the depth is split. `Settings` is the kernel's Config, or its Sequel.
template <class Config, class Settings, class Ring>
class WgmmaOutput {
  using Epilogue = typename Settings::Epilogue;
  using Columns = typename Epilogue::Columns;
  static constexpr int kRun = Epilogue::kRun, kFours = kRun / 4, kGroups = Settings::kColumns / (4 * kRun);
  static constexpr bool kSpread = Settings::kSpreadColumns;

 public:
  static constexpr int kThreadRows = 2 * Config::kRowBlocks, kUnits = kThreadRows * kGroups;
  static constexpr int kOwnUnits = kUnits / Config::kSplit;

  /// `columns` is how many the whole result has.
  __forceinline__ WgmmaOutput(const Ring& ring, typename Ring::Tile tile, int columns)
      : ring_(ring), tile_(tile), result_columns_(columns) {
    if constexpr (kSpread) load_spread_columns();
#pragma unroll
    for (int unit = 0; unit < kOwnUnits; ++unit) {
      if (!kSpread && unit % kSharing == 0) columns_[unit / kSharing].load(ring.p, locate(unit));
      if (Settings::kEarlyElements) load_elements(unit);
    }
#pragma unroll
    for (int unit = 0; unit < kOwnRows; ++unit) {
      const Run run = locate(unit);
      rows_[unit].load(ring.p, run.row_exists ? run.row : 0);
    }
  }

  /// Finishes the sums that `total_of(unit)` gives, and calls `hand(unit, values)` with what a sequel reads.
  template <class TotalOf, class Hand>
  __forceinline__ void finish(Status& status, TotalOf total_of, Hand hand) {
    constexpr int kAhead = Settings::kEarlyElements ? kOwnUnits : kLateUnits;
#pragma unroll
    for (int unit = 0; unit < kLateUnits && !Settings::kEarlyElements; ++unit) load_elements(unit);
#pragma unroll
    for (int unit = 0; unit < kOwnUnits; ++unit) {
      if (unit + kAhead < kOwnUnits) load_elements(unit + kAhead);
      RunColumns<Epilogue>& columns = columns_[kSpread ? 0 : unit / kSharing];
      if (kSpread && unit % kSharing == 0) gather_columns(columns, index_of(unit) / kThreadRows);
      hand(unit, finish_run<Epilogue>(ring_.p, status, locate(unit), total_of(unit), columns, rows_[unit % kThreadRows],
                                      elements_[unit]));
    }
  }

 private:
  /// How many units in a row have the same columns.
  static constexpr int kSharing = Config::kSplit == 1 ? kThreadRows : 1;
  static constexpr int kOwnRows = kOwnUnits < kThreadRows ? kOwnUnits : kThreadRows;
  /// Without kEarlyElements, loads run this far ahead of stores.
  static constexpr int kLateUnits = kOwnUnits < 32 / kRun ? kOwnUnits : 32 / kRun;

  __forceinline__ unsigned index_of(int own_unit) const {
    return (Config::kSplit > 1 ? ring_.rank * kOwnUnits : 0) + own_unit;
  }

  __forceinline__ int first_column(unsigned group) const { return tile_.first_column + (group * 4 + lane_ % 4) * kRun; }

  __forceinline__ Run locate(int own_unit) const {
    const unsigned unit = index_of(own_unit), warp = threadIdx.x / 32 % Ring::kTeamWarps;
    const unsigned block = warp / 4 * Config::kRowBlocks + unit % kThreadRows / 2;
    const int row = tile_.first_row + block * 64 + warp % 4 * 16 + unit % 2 * 8 + lane_ / 4;
    const int column = first_column(unit / kThreadRows);
    Run run{row, column, result_columns_ % Settings::kColumns == 0 ? kRun : result_columns_ - column,
            row < ring_.g.rows};
    if constexpr (Config::kSharedRows) {
      const auto& axis = ring_.g.axes[ring_.g.kRank - 1];
      const unsigned margin = (axis.kernel - 1) * axis.dilation, line = unsigned(row) / unsigned(axis.out);
      run.row_exists &= row - line * axis.out < axis.out - margin;
      run.row -= line * margin;
    }
    return run;
  }

  __forceinline__ void load_elements(int unit) {
    if (const Run run = locate(unit); run.exists()) elements_[unit].load(ring_.p, run.row, run.column, run.count);
  }

  // All eight quads of a warp need the same column operands. Where registers are short, each holds an eighth of them.

  __forceinline__ void load_spread_columns() {
#pragma unroll
    for (int i = 0; i < kSpreadFours; ++i) {
      const unsigned four = i * 8 + lane_ / 4;
      const int column = first_column(four / kFours) + four % kFours * 4;
      if (four < kGroups * kFours && column < result_columns_) {
        spread_[i].load(ring_.p, 0, column, result_columns_ - column);
      }
    }
  }

  __forceinline__ void gather_columns(RunColumns<Epilogue>& columns, unsigned group) const {
    if constexpr (sizeof(Columns) >= 4) {
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        const unsigned four = group * kFours + i;
        auto words = bit_cast<Words>(spread_[kSpreadFours > 1 ? four / 8 : 0]);
#pragma unroll
        for (unsigned& word : words.at) word = __shfl_sync(kAllLanes, word, four % 8 * 4 + lane_ % 4);
        columns.fours[i] = bit_cast<Columns>(words);
      }
    }
  }

  static constexpr int kSpreadFours = (kGroups * kFours + 7) / 8;
  struct Words {
    unsigned at[(sizeof(Columns) + 3) / 4];
  };

  const Ring& ring_;
  const typename Ring::Tile tile_;
  const int result_columns_;
  const unsigned lane_ = threadIdx.x % 32;
  Columns spread_[kSpreadFours];
  RunColumns<Epilogue> columns_[kSpread ? 1 : kOwnUnits / kSharing];
  typename Epilogue::Rows rows_[kOwnRows];
  typename Epilogue::Elements elements_[kOwnUnits];
};

}  // namespace ingot::cuda
