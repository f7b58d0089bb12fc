#pragma once

// The steps that look at data on the host, and so wait for the device.

#include <span>
#include <vector>

#include "runtime/frame.h"

namespace ingot {

/// A dense tensor on the device.
struct View {
  void* address;
  Ints shape;
};

int64_t bytes_of(DType dtype, std::span<const int64_t> shape);

/// Gives each extent of `type` that is one of `symbols` its value in `shape`.
void bind_extents(Machine& machine, std::span<const Dim> symbols, const Type& type, std::span<const int64_t> shape);

void read_dims(Machine& machine, const ReadDims& op, const Step& step, const Invocation& call);

// These leave the results in memory of the regions' or in `state`, valid until the step runs again.
std::vector<View> run_if(Machine& machine, const Step& step, const Invocation& call, Frame& then_frame,
                         Frame& else_frame);
std::vector<View> run_loop(Machine& machine, const Loop& op, const Step& step, const Invocation& call, Frame& body,
                           std::vector<GrowingBuffer>& state);

}  // namespace ingot
