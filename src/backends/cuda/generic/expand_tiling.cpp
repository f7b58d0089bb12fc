#include "backends/cuda/generic/expand_tiling.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "backends/cuda/generic/tiling.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kHaloBytes = 46 << 10;  ///< Within the limit on static shared memory.
constexpr int64_t kLoadedRegisters = 48;
constexpr int64_t kMostRegisters = 200;
constexpr int64_t kMostProducts = 700;  ///< Of a thread.
constexpr double kActivationInstructions = 5.5;

TileSide side_of(const Node& depthwise, int axis) {
  const Window& window = depthwise.op.as<Conv>()->window;
  return {.inputs = depthwise.inputs[0].shape()[axis + 1].typical(),
          .outputs = depthwise.results[0].shape[axis + 1].typical(),
          .taps = depthwise.inputs[1].shape()[axis + 1].typical(),
          .stride = window.strides[axis],
          .padding = window.pad_before[axis].typical()};
}

int64_t fragments_per_warp(const ExpansionTiling& t) {
  return divide_up(t.rows.computed() * t.columns.computed(), 16 * t.threads() / kWarpSize);
}

/// With room for the blank pixels between patches.
int64_t halo_bytes(const ExpansionTiling& t) {
  return t.rows.halo() * (t.columns.halo() + t.columns.halo() / (t.columns.patch * t.columns.stride)) * t.slice * 2;
}

int64_t patch_outputs(const ExpansionTiling& t) { return t.rows.patch * t.columns.patch * t.channels; }

bool fits(const ExpansionTiling& t) {
  const auto is_tight = [](const TileSide& side) {
    return side.computed() > 0 && side.patches == divide_up(divide_up(side.outputs, side.patch), side.tiles());
  };
  return t.threads() >= 64 && t.threads() <= 256 && is_tight(t.rows) && is_tight(t.columns) &&
         halo_bytes(t) <= kHaloBytes && patch_outputs(t) * t.rows.taps * t.columns.taps <= kMostProducts &&
         t.registers() <= kMostRegisters;
}

double estimate(const ExpansionTiling& t, const Target& target) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t taps = t.rows.taps * t.columns.taps;
  const auto under_patch = [](const TileSide& side) { return (side.patch - 1) * side.stride + side.taps; };
  const double setup = real(140 + 3 * taps + t.steps() * t.slice / 8);
  const double fragment = real(50 + t.steps() * (2 + t.slice / 2)) + real(t.slice) / 2 * kActivationInstructions;
  const double patch = real(under_patch(t.rows) * under_patch(t.columns) * (1 + t.channels) + taps * t.channels) +
                       real(patch_outputs(t)) * (real(taps) + kActivationInstructions + 1);

  // Every slice reads the input again, from the cache at about half the cost.
  const double input = real(t.blocks().typical() * t.rows.computed() * t.columns.computed() * t.narrow_channels);
  const double output = real(t.images.typical() * t.rows.outputs * t.columns.outputs * t.wide_channels);
  const Work work{.blocks = t.blocks(),
                  .threads = t.threads(),
                  .bytes = input + 2 * output * (1 + 4 / real(t.slice)),
                  .instructions = setup + real(t.rounds() * t.depth()) * fragment + patch,
                  .round_trips = real(t.rounds()) + 0.5,
                  .registers = std::max(
                      t.registers(), halo_bytes(t) * kRegistersPerMultiprocessor / target.shared_bytes / t.threads())};
  return estimate_us(work, target);
}

Tactic tactic_of(const ExpansionTiling& t) {
  return {"expand",
          {{"slice", t.slice},
           {"channels", t.channels},
           {"height", t.rows.patch},
           {"width", t.columns.patch},
           {"patch_rows", t.rows.patches},
           {"patch_columns", t.columns.patches}}};
}

}  // namespace

int64_t TileSide::tiles() const { return divide_up(outputs, patch * patches); }

ExpansionTiling::ExpansionTiling(const Expansion& block)
    : images(block.expand->results[0].shape[0]),
      narrow_channels(block.expand->inputs[0].shape().back().typical()),
      wide_channels(block.expand->results[0].shape.back().typical()),
      rows(side_of(*block.depthwise, 0)),
      columns(side_of(*block.depthwise, 1)) {}

ExpansionTiling::ExpansionTiling(const Expansion& block, const Tactic& tactic) : ExpansionTiling(block) {
  slice = tactic["slice"];
  channels = tactic["channels"];
  rows.patch = tactic["height"];
  columns.patch = tactic["width"];
  rows.patches = tactic["patch_rows"];
  columns.patches = tactic["patch_columns"];
}

int64_t ExpansionTiling::threads() const {
  return round_up(rows.patches * columns.patches * slice / channels, kWarpSize);
}

int64_t ExpansionTiling::slices() const { return divide_up(wide_channels, slice); }

int64_t ExpansionTiling::steps() const { return divide_up(narrow_channels, 4 * run()) * run() / 4; }

int64_t ExpansionTiling::depth() const {
  return even_share(fragments_per_warp(*this), std::clamp<int64_t>(kLoadedRegisters / (4 * steps()), 1, 4));
}

int64_t ExpansionTiling::rounds() const { return divide_up(fragments_per_warp(*this), depth()); }

int64_t ExpansionTiling::registers() const {
  const int64_t taps = rows.taps * columns.taps;
  const int64_t expanding = steps() * slice / 4 + depth() * (4 * steps() + 6) + slice + taps * channels / 2;
  const int64_t convolving = patch_outputs(*this) + (taps + 2 * columns.patch * columns.stride) * channels;
  return 32 + std::max(expanding, convolving);
}

std::vector<Candidate> expansion_candidates(const Expansion& block, const Target& target) {
  constexpr std::array<int64_t, 4> kPatchSides{1, 2, 4, 7};
  constexpr std::array<int64_t, 2> kSlices{16, 32};
  constexpr std::array<int64_t, 2> kChannels{2, 4};
  const auto counts = std::views::iota(int64_t{1}, int64_t{17});

  // The tuner gets the best of each slice, in small blocks and in large ones.
  std::map<std::pair<int64_t, bool>, Candidate> kinds;
  ExpansionTiling t(block);
  for (const auto choice :
       std::views::cartesian_product(kSlices, kChannels, kPatchSides, kPatchSides, counts, counts)) {
    std::tie(t.slice, t.channels, t.rows.patch, t.columns.patch, t.rows.patches, t.columns.patches) = choice;
    if (!fits(t)) continue;
    const double time = estimate(t, target);
    const auto [entry, is_first] = kinds.try_emplace({t.slice, t.threads() > 128});
    if (is_first || time < entry->second.estimate_us) entry->second = {tactic_of(t), time};
  }
  return best(std::ranges::to<std::vector>(std::views::values(kinds)), 3);
}

}  // namespace ingot::cuda
