#include "build/histogram.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ingot {
namespace {

constexpr int kLevels = 128;

double x_log_x(double x) { return x > 0 ? x * std::log(x) : 0; }

/// The divergence of clipping at any bin, in time that depends on the levels alone.
class Divergence {
 public:
  explicit Divergence(std::span<const double> counts) : counts_(counts) {
    sums_.emplace_back();
    for (const double count : counts) {
      const Sums& before = sums_.back();
      sums_.push_back({before.count + count, before.occupied + (count > 0 ? 1 : 0), before.entropy + x_log_x(count)});
    }
  }

  /// P is the first `bins` bins, with all that lies beyond added to the last. Q is those bins without the addition,
  /// merged into levels and spread evenly again over the bins that P occupies.
  double at(int bins) const {
    const double total = sums_.back().count, kept = sums_[bins].count, clipped = total - kept;
    double sum = sums_[bins - 1].entropy + x_log_x(counts_[bins - 1] + clipped);
    for (int level = 0; level < kLevels; ++level) {
      const Sums &low = sums_[level * bins / kLevels], &high = sums_[(level + 1) * bins / kLevels];
      const bool takes_clipped = level == kLevels - 1 && clipped > 0;
      const double q = high.count - low.count, p = q + (takes_clipped ? clipped : 0);
      const double occupied = high.occupied - low.occupied + (takes_clipped && counts_[bins - 1] == 0 ? 1 : 0);
      if (p > 0 && q == 0) return INFINITY;
      if (p > 0) sum -= p * std::log(q / occupied);
    }
    return sum / total + std::log(kept / total);
  }

 private:
  struct Sums {
    double count = 0, occupied = 0, entropy = 0;
  };
  std::span<const double> counts_;
  std::vector<Sums> sums_;  ///< Over the bins before each.
};

}  // namespace

void Histogram::cover(double magnitude) {
  largest_ = std::max(largest_, magnitude);
  if (width_ == 0) width_ = magnitude / (kBins - 1);
  while (magnitude >= width_ * kBins && width_ > 0) {
    for (int bin = 0; bin < kBins; ++bin) counts_[bin] = bin < kBins / 2 ? counts_[2 * bin] + counts_[2 * bin + 1] : 0;
    width_ *= 2;
  }
}

void Histogram::add(std::span<const float> samples, float largest) {
  cover(largest);
  const double per_unit = width_ > 0 ? 1 / width_ : 0;
  for (const float sample : samples) {
    const float magnitude = std::abs(sample);
    if (magnitude == 0) {
      ++zeros_;
    } else if (magnitude < kMasked) {
      ++counts_[static_cast<int>(std::min<double>(magnitude * per_unit, kBins - 1))];
    }
  }
}

int Histogram::used_bins() const { return width_ > 0 ? std::min(static_cast<int>(largest_ / width_) + 1, kBins) : 0; }

double Histogram::quantile(double share) const {
  const double wanted = share * std::reduce(counts_.begin(), counts_.end(), zeros_);
  double seen = zeros_;
  for (int bin = 0; bin < used_bins() && share < 1; ++bin) {
    if ((seen += counts_[bin]) >= wanted) return std::min((bin + 1) * width_, largest_);
  }
  return largest_;
}

double Histogram::entropy_range() const {
  if (used_bins() <= kLevels) return largest_;
  const Divergence divergence(counts_);
  // Where few values recur often, as after a bias on a blank background, the divergence would sooner clip much of the
  // tensor than blur those peaks. So the search starts where a thousandth is clipped.
  constexpr double kLeastKept = 0.999;
  const int first = std::max(kLevels, static_cast<int>(quantile(kLeastKept) / width_));
  int best = used_bins();
  double least = divergence.at(best);
  for (int bins = best - 1; bins >= first; --bins) {
    if (const double found = divergence.at(bins); found < least) least = found, best = bins;
  }
  return std::min(best * width_, largest_);
}

}  // namespace ingot
