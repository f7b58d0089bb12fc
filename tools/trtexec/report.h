#pragma once

// What the page of --exportReport shows. page/report.js draws it.

#include <string>
#include <vector>

#include "profile.h"
#include "trace.h"

namespace trtexec {

/// Something that the user may want to change, in plain words.
struct Finding {
  std::string title, text;
  std::vector<int> layers;  ///< The slowest of those that it is about.
};

/// A stretch of the arena, from the layer that first writes it to the last that uses it.
struct Block {
  int first, last;
  int64_t offset, bytes;
};

struct Histogram {
  double low = 0, high = 0;  ///< The last bin also counts all that is higher.
  std::vector<int64_t> counts;
};

struct Report {
  std::string title, command, device;
  std::vector<std::string> inputs;
  int64_t weight_bytes = 0, activation_bytes = 0;
  double throughput = 0, median_ms = 0, p99_ms = 0;
  Histogram latency;
  Profile profile;
  std::vector<std::vector<int>> producers;  ///< For each layer, those whose results it reads.
  std::vector<double> roofline;             ///< For each layer, the device's least time over the time that it took.
  std::string roofline_note;
  std::vector<Block> arena;
  std::vector<Finding> findings;
};

/// Fills in all that follows from the report's profile and from the trace, and returns the page.
std::string render_report(Report report, const Trace& trace, const Device& device);

std::vector<Finding> find_findings(const Report& report, const Trace& trace);

}  // namespace trtexec
