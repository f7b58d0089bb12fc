#pragma once

// What it takes to feed and time inferences, in the same terms on every device.

#include <cstddef>
#include <functional>
#include <memory>

#include "plan/device.h"

namespace ingot {

/// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Stream stream) = 0;
  /// Blocks the calling thread until the point is reached, by polling if `spin`.
  virtual void wait(bool spin) = 0;
  /// Makes the later work of `stream` wait for the point.
  virtual void hold(Stream stream) = 0;
  /// Both events must have been reached.
  virtual double milliseconds_since(const Event& start) const = 0;
};

/// The streams, events and transfer memory of one device.
class Timeline {
 public:
  virtual ~Timeline() = default;

  /// The pointer is the Stream.
  virtual std::shared_ptr<void> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  /// Host memory for copies that overlap other work. Unlike other host memory, it is read after Device::copy returns.
  virtual std::shared_ptr<void> allocate_pinned(size_t bytes) = 0;
  /// Records what `work` puts on `stream`, and returns a function that puts it on a stream again.
  /// The function is empty if the work cannot be recorded.
  virtual std::function<void(Stream)> record(Stream stream, const std::function<void()>& work) = 0;
};

/// For a device that runs on the host, work is done when it returns, and events read the clock.
std::shared_ptr<Timeline> timeline_of(const std::shared_ptr<Device>& device);

}  // namespace ingot
