#pragma once

// The times of a run, and their summary in TensorRT's words.

#include <string>
#include <vector>

#include "options.h"

namespace trtexec {

/// In milliseconds from the start of the run.
struct Interval {
  double start = 0, length = 0;

  double end() const { return start + length; }
};

struct Query {
  Interval enqueue, upload, compute, download;

  double latency() const { return upload.length + compute.length + download.length; }
};

struct Trace {
  std::vector<Query> queries;  ///< Those after the warm-up, in the order in which they began.
  int64_t warm_up_queries = 0;
  int batch = 1;  ///< The implicit batch, which counts in the throughput.

  double wall_ms() const;
  double queries_per_second() const;
};

/// Order statistics of at least one value.
class Distribution {
 public:
  explicit Distribution(std::vector<double> values);

  double min() const { return sorted_.front(); }
  double max() const { return sorted_.back(); }
  double sum() const;
  double mean() const { return sum() / static_cast<double>(sorted_.size()); }
  double median() const;
  /// Always one of the values, chosen as TensorRT's tool does.
  double percentile(double percent) const;

 private:
  std::vector<double> sorted_;
};

Distribution compute_times(const Trace& trace);

void log_summary(const Trace& trace, const RunOptions& run, const ReportOptions& report);
/// For --exportTimes.
std::string to_json(const Trace& trace);

}  // namespace trtexec
