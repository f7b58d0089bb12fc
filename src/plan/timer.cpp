#include "plan/timer.h"

#include <chrono>

#include "support/blob.h"

namespace ingot {
namespace {

class HostEvent final : public Event {
 public:
  void record(Stream /*stream*/) override { time_ = std::chrono::steady_clock::now(); }
  void wait(bool /*spin*/) override {}
  void hold(Stream /*stream*/) override {}
  double milliseconds_since(const Event& start) const override {
    return std::chrono::duration<double, std::milli>(time_ - static_cast<const HostEvent&>(start).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class HostTimeline final : public Timeline {
 public:
  std::shared_ptr<void> make_stream() override { return nullptr; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(); }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override {
    const auto blob = std::make_shared<Blob>(Blob::allocate(bytes));
    return {blob, blob->mutable_data()};
  }
  std::function<void(Stream)> record(Stream /*stream*/, const std::function<void()>& /*work*/) override { return {}; }
};

}  // namespace

std::shared_ptr<Timeline> timeline_of(const std::shared_ptr<Device>& device) {
  if (auto own = std::dynamic_pointer_cast<Timeline>(device)) return own;
  return std::make_shared<HostTimeline>();
}

}  // namespace ingot
