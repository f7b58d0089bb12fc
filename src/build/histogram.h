#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ingot {

/// The magnitudes that one tensor takes, in memory that does not grow with their number.
/// What is not finite is left out, and so are the huge negative numbers of masks.
class Histogram {
 public:
  /// `samples` are some of the tensor's elements, and `largest` is the largest magnitude among all of them.
  void add(std::span<const float> samples, float largest);

  double largest() const { return largest_; }
  /// The magnitude that this share of the elements does not exceed.
  double quantile(double share) const;
  /// The range whose 128 levels lose the least information, by Kullback-Leibler divergence.
  double entropy_range() const;

  static constexpr float kMasked = 1e9;

 private:
  static constexpr int kBins = 4096;

  void cover(double magnitude);
  int used_bins() const;

  std::vector<double> counts_ = std::vector<double>(kBins);  ///< Of magnitudes above zero.
  double width_ = 0;
  double largest_ = 0;
  double zeros_ = 0;
};

}  // namespace ingot
