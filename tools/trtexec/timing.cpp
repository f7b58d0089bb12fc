#include "timing.h"

#include <future>
#include <thread>

namespace trtexec {
namespace {

/// Inferences in flight on a GPU: one for each of upload, compute and download, so that the slowest of the three sets
/// the pace. Without copies, the same depth keeps the device from ever waiting for the host.
constexpr int kInFlight = 3;

void sleep_ms(double ms) { std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms)); }

/// The same moment on the device's clock and on the host's.
struct Origin {
  Origin(Device& device, cudaStream_t stream) : event(make_event(device, true)) {
    check(device.record(event.get(), stream) && device.synchronizeEvent(event.get()), "record an event");
    host = {};
  }

  Event event;
  Stopwatch host;
};

/// Keeps one session busy, and collects the times of its inferences.
///
/// Overlapping inferences share the session's buffers, as in TensorRT's tool. That is harmless, since each upload
/// writes the bytes that are already there, and the outputs that are reported are read after the last inference.
class Pipeline {
 public:
  Pipeline(Device& device, Session& session, const RunOptions& options)
      : device_(device),
        session_(session),
        transfers_(options.transfers && !device.usesHostMemory()),
        upload_stream_(make_stream(device)),
        download_stream_(make_stream(device)) {
    if (transfers_) session.prepare_transfers();
    const bool overlap = !device.usesHostMemory() && !options.expose_dma && options.idle_ms == 0;
    flights_.resize(overlap ? kInFlight : 1);
    for (Flight& flight : flights_) {
      for (Stage* stage : {&flight.upload, &flight.compute, &flight.download}) {
        *stage = {make_event(device, options.spin_wait), make_event(device, options.spin_wait)};
      }
    }
  }

  void start(const Origin& origin, bool timed) {
    launch(flights_[next_], origin, timed);
    next_ = (next_ + 1) % flights_.size();
  }

  /// Waits until another inference may start.
  void make_room(const Origin& origin) { collect(flights_[next_], origin); }

  void drain(const Origin& origin) {
    for (Flight& flight : flights_) collect(flight, origin);
    session_.finish();
  }

  const Trace& trace() const { return trace_; }

 private:
  struct Stage {
    Event start, end;
  };

  struct Flight {
    Stage upload, compute, download;
    Interval enqueue;
    bool pending = false, timed = false;
  };

  void launch(Flight& flight, const Origin& origin, bool timed) {
    if (transfers_) {
      bracket(flight.upload, upload_stream_.get(), [&] { session_.upload(upload_stream_.get()); });
      check(device_.wait(session_.stream(), flight.upload.end.get()), "order the streams");
    }
    bracket(flight.compute, session_.stream(), [&] {
      flight.enqueue.start = origin.host.ms();
      session_.enqueue();
      flight.enqueue.length = origin.host.ms() - flight.enqueue.start;
    });
    if (transfers_) {
      check(device_.wait(download_stream_.get(), flight.compute.end.get()), "order the streams");
      bracket(flight.download, download_stream_.get(), [&] { session_.download(download_stream_.get()); });
    }
    flight.pending = true;
    flight.timed = timed;
  }

  template <class Work>
  void bracket(const Stage& stage, cudaStream_t stream, Work work) {
    check(device_.record(stage.start.get(), stream), "record an event");
    work();
    check(device_.record(stage.end.get(), stream), "record an event");
  }

  void collect(Flight& flight, const Origin& origin) {
    if (!std::exchange(flight.pending, false)) return;
    check(device_.synchronizeEvent((transfers_ ? flight.download : flight.compute).end.get()), "run an inference");
    if (!flight.timed) {
      ++trace_.warm_up_queries;
      return;
    }
    // CUDA gives times as floats, so a length taken as a difference of two times since the origin would lose digits.
    const auto measure = [&](const Stage& stage) {
      return Interval{device_.elapsedMs(origin.event.get(), stage.start.get()),
                      device_.elapsedMs(stage.start.get(), stage.end.get())};
    };
    const Interval compute = measure(flight.compute);
    trace_.queries.push_back({.enqueue = flight.enqueue,
                              .upload = transfers_ ? measure(flight.upload) : Interval{compute.start},
                              .compute = compute,
                              .download = transfers_ ? measure(flight.download) : Interval{compute.end()}});
  }

  Device& device_;
  Session& session_;
  bool transfers_;
  Stream upload_stream_, download_stream_;
  std::vector<Flight> flights_;
  size_t next_ = 0;
  Trace trace_;
};

void drive(std::span<Pipeline> pipelines, const Origin& origin, const RunOptions& options) {
  const auto round = [&](bool timed) {
    for (Pipeline& pipeline : pipelines) pipeline.start(origin, timed);
    for (Pipeline& pipeline : pipelines) pipeline.make_room(origin);
    if (options.idle_ms > 0) sleep_ms(options.idle_ms);
  };
  // An endless run is all warm-up: it reports nothing, so it must keep nothing.
  while (options.duration_s < 0 || origin.host.ms() < options.warm_up_ms) round(false);
  const Stopwatch timed;
  for (int64_t runs = 0; !options.is_enough(runs, timed.seconds()); ++runs) round(true);
  for (Pipeline& pipeline : pipelines) pipeline.drain(origin);
}

void drive_on_threads(std::span<Pipeline> pipelines, const Origin& origin, const RunOptions& options) {
  std::vector<std::future<void>> threads;
  for (Pipeline& pipeline : pipelines) {
    threads.push_back(std::async(std::launch::async, [&, own = &pipeline] { drive({own, 1}, origin, options); }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace

Trace time_inference(Device& device, std::span<const std::unique_ptr<Session>> sessions, const RunOptions& options) {
  std::vector<Pipeline> pipelines;
  pipelines.reserve(sessions.size());
  bool captured = true;
  for (const auto& session : sessions) {
    pipelines.emplace_back(device, *session, options);
    if (options.cuda_graph && !device.usesHostMemory()) captured = session->capture_graph() && captured;
  }
  if (!captured) warn("This engine cannot be captured in a CUDA graph, so --useCudaGraph has no effect");

  sleep_ms(options.sleep_ms);
  const Origin origin(device, sessions.front()->stream());
  // On the CPU an enqueue returns when the work is done, so only threads let contexts run side by side.
  const bool threads = pipelines.size() > 1 && (options.threads || device.usesHostMemory());
  (threads ? drive_on_threads : drive)(pipelines, origin, options);
  for (const auto& session : sessions) session->drop_graph();

  Trace trace{.batch = options.batch};
  for (const Pipeline& pipeline : pipelines) {
    trace.warm_up_queries += pipeline.trace().warm_up_queries;
    trace.queries.insert(trace.queries.end(), pipeline.trace().queries.begin(), pipeline.trace().queries.end());
  }
  std::ranges::sort(trace.queries, {}, [](const Query& query) { return query.upload.start; });
  return trace;
}

}  // namespace trtexec
