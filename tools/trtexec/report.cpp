#include "report.h"

#include "json.h"
#include "report_page.h"

namespace trtexec {
namespace {

Histogram histogram(const Trace& trace, const Distribution& times) {
  const size_t bins = std::clamp<size_t>(trace.queries.size() / 4, 8, 48);
  Histogram result{times.min(), times.percentile(99.5), std::vector<int64_t>(bins)};
  for (const Query& query : trace.queries) {
    const double place = percent_of(query.compute.length - result.low, result.high - result.low) / 100;
    ++result.counts[static_cast<size_t>(std::min(place * bins, bins - 1.0))];
  }
  return result;
}

/// A buffer may have several writers, each of a part: a concatenation is no layer of its own.
std::vector<std::vector<int>> producers_of(const std::vector<Layer>& layers) {
  std::map<int, std::vector<int>> writers;
  std::vector<std::vector<int>> producers;
  for (int i = 0; i < std::ssize(layers); ++i) {
    std::set<int> found;
    for (const Operand& input : layers[i].inputs)
      found.insert(writers[input.buffer].begin(), writers[input.buffer].end());
    producers.emplace_back(found.begin(), found.end());
    for (const Operand& output : layers[i].outputs) writers[output.buffer].push_back(i);
  }
  return producers;
}

std::vector<Block> arena_blocks(const std::vector<Layer>& layers) {
  std::map<int, Block> by_buffer;
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const auto* operands : {&layers[i].outputs, &layers[i].inputs}) {
      for (const Operand& operand : *operands) {
        if (operand.memory != "arena") continue;
        Block& block = by_buffer.try_emplace(operand.buffer, Block{i, i, operand.offset, 0}).first->second;
        const int64_t end = std::max(block.offset + block.bytes, operand.offset + operand.bytes);
        block.offset = std::min(block.offset, operand.offset);
        block.bytes = end - block.offset;
        block.last = i;
      }
    }
  }
  return std::ranges::to<std::vector>(std::views::values(by_buffer));
}

DataType arithmetic_type(const Layer& layer) {
  for (const DataType type : {DataType::kHALF, DataType::kBF16, DataType::kINT8, DataType::kFP8}) {
    if (equal_ignoring_case(layer.precision, name_of(type))) return type;
  }
  return DataType::kFLOAT;
}

void add_roofline(Report& report, const Device& device) {
  const std::vector<Layer>& layers = report.profile.layers;
  const bool peaks_known = device.getPeakBytesPerSecond() > 0;
  double best_flops = 1;
  double best_bytes = 1;
  for (const Layer& layer : layers) {
    if (layer.median_ms <= 0) continue;
    best_flops = std::max(best_flops, 1000 * layer.flops / layer.median_ms);
    best_bytes = std::max(best_bytes, 1000 * layer.bytes() / layer.median_ms);
  }
  const double bandwidth = peaks_known ? device.getPeakBytesPerSecond() : best_bytes;
  for (const Layer& layer : layers) {
    const double peak_flops = device.getPeakFlops(arithmetic_type(layer));
    const double flops = peak_flops > 0 ? peak_flops : best_flops;
    const double least_ms = 1000 * std::max(layer.flops / flops, layer.bytes() / bandwidth);
    report.roofline.push_back(percent_of(least_ms, layer.median_ms) / 100);
  }
  report.roofline_note =
      peaks_known ? fmt::format("the roofline is the device's peak arithmetic and its {:.0f} GB/s", bandwidth / 1e9)
                  : fmt::format("the roofline is the best that any layer reached: {:.0f} GFLOP/s, {:.0f} GB/s",
                                best_flops / 1e9, best_bytes / 1e9);
}

}  // namespace

std::string render_report(Report report, const Trace& trace, const Device& device) {
  const Distribution times = compute_times(trace);
  report.device = device.getName();
  report.throughput = trace.queries_per_second();
  report.median_ms = times.median();
  report.p99_ms = times.percentile(99);
  report.latency = histogram(trace, times);
  report.producers = producers_of(report.profile.layers);
  report.arena = arena_blocks(report.profile.layers);
  add_roofline(report, device);
  report.findings = find_findings(report, trace);

  // JSON has '<' only inside strings. With each one escaped, no name can end the script element that holds the data.
  std::string data;
  for (const char c : to_json(report)) data += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  constexpr std::string_view kPlaceholder = "REPORT_DATA";
  std::string page(kReportPage);
  return page.replace(page.find(kPlaceholder), kPlaceholder.size(), data);
}

}  // namespace trtexec
