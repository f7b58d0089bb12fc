#include "backends/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace ingot::cpu {
namespace {

/// Longer than the serial stretches inside an inference, and short enough not to matter to an idle process.
constexpr std::chrono::microseconds kSpinTime{1000};

thread_local bool is_inside_loop = false;
std::atomic<int> fork_count;

/// Waits until `ready()`, or gives up after kSpinTime. It yields now and then, in case threads outnumber cores.
bool spin_until(const auto& ready) {
  const auto spin_briefly = [&] {
    for (int i = 0; i < 512 && !ready(); ++i) hwy::Pause();
    return ready();
  };
  if (spin_briefly()) return true;
  for (const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
       std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::yield();
    if (spin_briefly()) return true;
  }
  return false;
}

}  // namespace

/// The threads of one pool in one process.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : seats_(threads) {}

  const int born_after_forks = fork_count;

  void run(int64_t count, const void* body, Task task) {
    const std::scoped_lock turn(turn_);
    if (!started_) start_threads();
    body_ = body;
    task_ = task;
    taking_part_ = std::min<int64_t>(count, hired_);
    for (int64_t i = 0; i < taking_part_; ++i) {
      seats_[i].next.store(count * i / taking_part_, std::memory_order_relaxed);
      seats_[i].end = count * (i + 1) / taking_part_;
    }
    for (int64_t i = 1; i < taking_part_; ++i) seats_[i].state.store(kInvited, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int64_t i = 1; i < taking_part_; ++i) {
      if (seats_[i].asleep) seats_[i].state.notify_one();
    }

    work(0);
    for (int64_t i = 1; i < taking_part_; ++i) dismiss(seats_[i]);
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  enum State : int { kIdle, kInvited, kWorking };

  /// Two cache lines each, since processors fetch them in pairs.
  struct alignas(128) Seat {
    std::atomic<int> state = kIdle;
    std::atomic<bool> asleep = false;
    alignas(64) std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  /// Where the system allows fewer threads than asked for, those that it does allow share the work.
  void start_threads() {
    started_ = true;
    try {
      for (; hired_ < std::ssize(seats_); ++hired_) std::thread(&Crew::serve, this, hired_).detach();
    } catch (const std::system_error&) {
      return;
    }
  }

  void serve(int64_t index) {
    Seat& seat = seats_[index];
    while (true) {
      if (!spin_until([&] { return seat.state.load(std::memory_order_relaxed) == kInvited; })) {
        seat.asleep = true;
        seat.state.wait(kIdle);
        seat.asleep = false;
      }
      if (int invited = kInvited; seat.state.compare_exchange_strong(invited, kWorking)) {
        work(index);
        seat.state.store(kIdle, std::memory_order_release);
      }
    }
  }

  /// Runs the tasks of one seat, then whatever is left of the others'.
  void work(int64_t index) {
    is_inside_loop = true;
    try {
      for (int64_t i = 0; i < taking_part_; ++i) {
        Seat& seat = seats_[(index + i) % taking_part_];
        while (seat.next.load(std::memory_order_relaxed) < seat.end) {
          if (const int64_t task = seat.next++; task < seat.end) task_(body_, task);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    is_inside_loop = false;
  }

  /// Withdraws the invitation if it was not taken up, or else waits for the thread to finish.
  static void dismiss(Seat& seat) {
    const auto is_idle = [&] { return seat.state.load(std::memory_order_acquire) == kIdle; };
    if (int invited = kInvited; is_idle() || seat.state.compare_exchange_strong(invited, kIdle)) return;
    while (!spin_until(is_idle)) std::this_thread::yield();
  }

  std::vector<Seat> seats_;  ///< The first is the caller's.
  std::mutex turn_;
  bool started_ = false;
  int64_t hired_ = 1;

  alignas(64) const void* body_ = nullptr;
  Task task_ = nullptr;
  int64_t taking_part_ = 0;

  alignas(64) std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

ThreadPool& ThreadPool::with(int threads) {
  static std::mutex mutex;
  static auto& pools = *new std::map<int, ThreadPool*>;
  const std::scoped_lock lock(mutex);
  if (pools.empty()) pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
  ThreadPool*& pool = pools[threads];
  if (!pool) pool = new ThreadPool(threads);
  return *pool;
}

bool ThreadPool::inside_loop() { return is_inside_loop; }

void ThreadPool::run_erased(int64_t count, const void* body, Task task) {
  if (count > 1 && threads_ > 1 && !is_inside_loop) return crew().run(count, body, task);
  for (int64_t i = 0; i < count; ++i) task(body, i);
}

/// A forked child has none of its parent's threads, and may have inherited a held lock. It abandons that crew.
ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_;
  if (current && current->born_after_forks == fork_count) return *current;
  auto fresh = std::make_unique<Crew>(threads_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

}  // namespace ingot::cpu
