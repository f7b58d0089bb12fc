#include "backends/cpu/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <stdexcept>
#include <thread>

namespace ingot::cpu {
namespace {

bool runs_each_task_once(ThreadPool& pool, int64_t count) {
  std::vector<std::atomic<int>> calls(count);
  pool.run(count, [&](int64_t task) { ++calls[task]; });
  return std::ranges::all_of(calls, [](const std::atomic<int>& n) { return n == 1; });
}

/// Returns only if all of the pool's threads are in a task at once.
void gather_all_threads(ThreadPool& pool) {
  std::latch together(pool.threads());
  pool.run(pool.threads(), [&](int64_t /*task*/) { together.arrive_and_wait(); });
}

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int count = 0; count < 200; ++count) ASSERT_TRUE(runs_each_task_once(ThreadPool::with(4), count));
    });
  }
}

TEST(ThreadPool, WakesThreadsThatHaveGoneToSleep) {
  ThreadPool& pool = ThreadPool::with(4);
  gather_all_threads(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  gather_all_threads(pool);
  EXPECT_TRUE(runs_each_task_once(pool, 9));
}

TEST(ThreadPool, RunsALoopInsideALoop) {
  ThreadPool& pool = ThreadPool::with(4);
  pool.run(8, [&](int64_t /*task*/) { EXPECT_TRUE(runs_each_task_once(pool, 5)); });
}

TEST(ThreadPool, RethrowsAndGoesOn) {
  ThreadPool& pool = ThreadPool::with(4);
  EXPECT_THROW(pool.run(16, [](int64_t /*task*/) { throw std::runtime_error("failed"); }), std::runtime_error);
  EXPECT_TRUE(runs_each_task_once(pool, 16));
}

TEST(ThreadPool, HasAllItsThreadsAfterAFork) {
  if (__has_feature(thread_sanitizer)) GTEST_SKIP() << "ThreadSanitizer lets a forked child start no thread";
  ThreadPool& pool = ThreadPool::with(3);
  gather_all_threads(pool);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    gather_all_threads(pool);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ingot::cpu
