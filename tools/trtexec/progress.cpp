#include "progress.h"

#include <unistd.h>

#include <atomic>
#include <indicators/progress_bar.hpp>
#include <iostream>

namespace trtexec {
namespace {

std::atomic<bool> bar_is_drawn = false;

class ProgressBar final : public nvinfer1::IProgressMonitor {
 public:
  ~ProgressBar() override { erase_progress_bar(); }

  void phaseStart(const char* phase, const char* /*parent*/, int32_t steps) noexcept override {
    const std::scoped_lock lock(mutex_);
    steps_[phase] = steps;
    draw(phase, 0);
  }

  bool stepComplete(const char* phase, int32_t step) noexcept override {
    const std::scoped_lock lock(mutex_);
    draw(phase, step + 1);
    return true;
  }

  void phaseFinish(const char* /*phase*/) noexcept override { erase_progress_bar(); }

 private:
  void draw(const std::string& phase, int done) {
    const int steps = steps_[phase];
    if (done >= steps) return;  // A full bar would keep its line.
    bar_.set_option(indicators::option::PostfixText{fmt::format("{} {}/{}", phase, done, steps)});
    bar_.set_option(indicators::option::MaxProgress{steps});
    bar_.set_progress(done);
    bar_is_drawn = true;
  }

  std::mutex mutex_;
  std::map<std::string, int> steps_;
  indicators::ProgressBar bar_{indicators::option::BarWidth{30}, indicators::option::Stream{std::cerr}};
};

}  // namespace

std::unique_ptr<nvinfer1::IProgressMonitor> make_progress_bar() {
  return isatty(STDERR_FILENO) != 0 ? std::make_unique<ProgressBar>() : nullptr;
}

void erase_progress_bar() {
  if (bar_is_drawn.exchange(false)) std::cerr << "\r\033[K" << std::flush;
}

}  // namespace trtexec
