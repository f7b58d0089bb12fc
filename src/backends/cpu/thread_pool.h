#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "support/blob.h"

namespace ingot::cpu {

/// Threads that start a parallel loop within about a microsecond. Between loops they spin for a moment, then sleep.
///
/// The caller takes part, and takes over the share of any thread that is slow to start, so a loop never waits for a
/// wake-up. Loops from several callers take turns; a loop inside a loop runs serially. A forked child gets new threads.
class ThreadPool {
 public:
  /// The process's pool of that size, the caller included. It is never destroyed.
  static ThreadPool& with(int threads);

  int threads() const { return threads_; }
  static bool inside_loop();

  /// Calls `body(0)` to `body(count - 1)` and rethrows the first exception. Each thread starts with a run of
  /// consecutive tasks, the same one from loop to loop, which keeps data in its cache.
  template <class Body>
  void run(int64_t count, const Body& body) {
    run_erased(count, &body, [](const void* erased, int64_t task) { (*static_cast<const Body*>(erased))(task); });
  }

  /// Covers [0, count) with calls of `body(begin, end)`. `cost` is about how many elements one item touches;
  /// a loop that is too short to gain from threads stays on the caller's.
  void for_ranges(int64_t count, int64_t cost, const auto& body) {
    constexpr int64_t kLeastCost = 8192, kTasksPerThread = 4;
    if (count == 0) return;
    const int64_t tasks = std::min({count, count * cost / kLeastCost, threads_ * kTasksPerThread});
    if (tasks < 2 || threads_ == 1) return body(int64_t{0}, count);
    run(tasks, [&](int64_t task) { body(count * task / tasks, count * (task + 1) / tasks); });
  }

 private:
  using Task = void (*)(const void* body, int64_t task);
  class Crew;

  explicit ThreadPool(int threads) : threads_(threads) {}
  void run_erased(int64_t count, const void* body, Task task);
  Crew& crew();

  int threads_;
  std::atomic<Crew*> crew_ = nullptr;
};

/// Memory that grows to the largest request and stays, so that a run meets no page faults. Make it thread_local.
class Scratch {
 public:
  /// Aligned to a cache line. What it held before may be lost.
  template <class T>
  T* get(size_t count) {
    if (blob_.size() < count * sizeof(T)) blob_ = Blob::allocate(count * sizeof(T));
    return reinterpret_cast<T*>(blob_.mutable_data());
  }

 private:
  Blob blob_;
};

}  // namespace ingot::cpu
