#include "trace.h"

namespace trtexec {
namespace {

template <class Measure>
Distribution distribution(std::span<const Query> queries, Measure measure) {
  return Distribution(std::ranges::to<std::vector>(std::views::transform(queries, measure)));
}

Distribution lengths(std::span<const Query> queries, Interval Query::* stage) {
  return distribution(queries, [stage](const Query& query) { return (query.*stage).length; });
}

void log_statistics(std::string_view title, const Distribution& times, std::span<const double> percentiles) {
  std::string line = fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", title,
                                 times.min(), times.max(), times.mean(), times.median());
  for (const double percent : percentiles) {
    line += fmt::format(", percentile({:g}%) = {:g} ms", percent, times.percentile(percent));
  }
  info("{}", line);
}

void log_averages(std::span<const Query> queries, const ReportOptions& report) {
  // A small model runs 100,000 times in the default three seconds, which would bury the rest of the log.
  constexpr size_t kMaxLinesUnasked = 30;
  const size_t window = report.average_runs.value_or(10);
  const size_t windows = queries.size() / window;
  const size_t shown = report.average_runs ? windows : std::min(windows, kMaxLinesUnasked);

  info("=== Trace details ===");
  info("Trace averages of {} runs:", window);
  for (size_t i = 0; i < shown; ++i) {
    const auto runs = queries.subspan(i * window, window);
    info("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", window,
         lengths(runs, &Query::compute).mean(), distribution(runs, &Query::latency).mean(),
         lengths(runs, &Query::enqueue).mean());
  }
  if (shown < windows) info("... and {} more, which --avgRuns={} shows", windows - shown, window);
}

}  // namespace

double Trace::wall_ms() const {
  double end = 0;
  for (const Query& query : queries) end = std::max(end, query.download.end());
  return end - queries.front().upload.start;
}

double Trace::queries_per_second() const { return 1000 * static_cast<double>(queries.size() * batch) / wall_ms(); }

Distribution::Distribution(std::vector<double> values) : sorted_(std::move(values)) { std::ranges::sort(sorted_); }

double Distribution::sum() const { return std::reduce(sorted_.begin(), sorted_.end()); }

double Distribution::median() const {
  return std::midpoint(sorted_[(sorted_.size() - 1) / 2], sorted_[sorted_.size() / 2]);
}

double Distribution::percentile(double percent) const {
  const auto above = static_cast<size_t>((100 - percent) * static_cast<double>(sorted_.size()) / 100);
  return sorted_[sorted_.size() - 1 - std::min(above, sorted_.size() - 1)];
}

Distribution compute_times(const Trace& trace) { return lengths(trace.queries, &Query::compute); }

void log_summary(const Trace& trace, const RunOptions& run, const ReportOptions& report) {
  const Distribution compute = compute_times(trace);
  info("Warmup completed {} queries over {:g} ms", trace.warm_up_queries, run.warm_up_ms);
  info("Timing trace has {} queries over {:g} s", trace.queries.size(), trace.wall_ms() / 1000);
  log_averages(trace.queries, report);

  info("=== Performance summary ===");
  info("Throughput: {:g} qps", trace.queries_per_second());
  log_statistics("Latency", distribution(trace.queries, &Query::latency), report.percentiles);
  log_statistics("Enqueue Time", lengths(trace.queries, &Query::enqueue), report.percentiles);
  log_statistics("H2D Latency", lengths(trace.queries, &Query::upload), report.percentiles);
  log_statistics("GPU Compute Time", compute, report.percentiles);
  log_statistics("D2H Latency", lengths(trace.queries, &Query::download), report.percentiles);
  info("Total Host Walltime: {:g} s", trace.wall_ms() / 1000);
  info("Total GPU Compute Time: {:g} s", compute.sum() / 1000);
}

std::string to_json(const Trace& trace) {
  const auto bounds = [](std::string_view stage, const Interval& interval) {
    return fmt::format(R"("start{0}Ms": {1:.6f}, "end{0}Ms": {2:.6f})", stage, interval.start, interval.end());
  };
  std::vector<std::string> rows;
  rows.reserve(trace.queries.size());
  for (const Query& query : trace.queries) {
    rows.push_back(
        fmt::format(R"({{{}, {}, {}, {}, "h2dMs": {:.6f}, "computeMs": {:.6f}, "d2hMs": {:.6f}, "latencyMs": {:.6f}}})",
                    bounds("Enq", query.enqueue), bounds("H2d", query.upload), bounds("Compute", query.compute),
                    bounds("D2h", query.download), query.upload.length, query.compute.length, query.download.length,
                    query.latency()));
  }
  return fmt::format("[\n{}\n]\n", fmt::join(rows, ",\n"));
}

}  // namespace trtexec
