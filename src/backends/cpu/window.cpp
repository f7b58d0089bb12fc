#include "backends/cpu/window.h"

namespace ingot::cpu {

WindowRows::Geometry geometry_of(const Window& window, Extents size, Ints input, Ints input_strides, Ints output,
                                 Extents symbols) {
  return {{size.begin(), size.end()}, window.strides,           window.dilations, evaluate(window.pad_before, symbols),
          std::move(input),           std::move(input_strides), std::move(output)};
}

WindowRows::WindowRows(const Geometry& g, float fill, bool join_rows)
    : pixels_(count_of(Extents(g.output).first(g.output.size() - 1))),
      image_stride_(g.input_strides[0]),
      join_rows_(join_rows) {
  for (size_t i = 0; i < g.size.size(); ++i) {
    axes_[axes_.size() - g.size.size() + i] = {g.input[i + 1],        g.output[i + 1], g.size[i],
                                               g.strides[i],          g.dilations[i],  g.pad_before[i],
                                               g.input_strides[i + 1]};
  }
  const auto& [depth, height, width] = axes_;
  const int64_t joined = join_rows ? width.size : 1;
  padding_.assign(joined * g.input.back(), fill);

  const auto columns_before = [&](int64_t position) { return divide_up(std::max<int64_t>(position, 0), width.stride); };
  for (int64_t i = 0; i < depth.size; ++i) {
    for (int64_t j = 0; j < height.size; ++j) {
      for (int64_t k = 0; k < width.size; k += joined) {
        const int64_t reach = k * width.dilation - width.pad;
        taps_.push_back({{i * depth.dilation - depth.pad, j * height.dilation - height.pad, reach},
                         columns_before(-reach),
                         columns_before(width.input - reach - joined + 1)});
      }
    }
  }
}

simd::RowTable WindowRows::table(const float* x, int64_t first, int64_t count) const {
  thread_local Scratch table_scratch, patch_scratch;
  const float** starts = table_scratch.get<const float*>(taps() * count);
  float* patches = join_rows_ ? patch_scratch.get<float>(taps() * count * padding_.size()) : nullptr;
  const auto& [depth, height, width] = axes_;
  for (int64_t done = 0, run = 0; done < count; done += run) {
    const int64_t line = (first + done) / width.output, column = (first + done) % width.output,
                  plane = line / height.output;
    run = std::min(count - done, width.output - column);
    fill_line(x + plane / depth.output * image_stride_, plane % depth.output * depth.stride,
              line % height.output * height.stride, column, run, starts + done, count, patches);
  }
  return {starts, count, count, taps(), padding_.data()};
}

void WindowRows::fill_line(const float* image, int64_t z, int64_t y, int64_t column, int64_t count,
                           const float** starts, int64_t pitch, float*& patches) const {
  const auto& [depth, height, width] = axes_;
  const int64_t step = width.stride * width.memory_stride;
  for (const Tap& tap : taps_) {
    const int64_t plane = z + tap.reach[0], row = y + tap.reach[1];
    if (plane < 0 || plane >= depth.input || row < 0 || row >= height.input) {
      std::fill_n(starts, count, padding_.data());
    } else {
      const float* line = image + plane * depth.memory_stride + row * height.memory_stride;
      const int64_t first = std::clamp<int64_t>(tap.first - column, 0, count),
                    end = std::clamp(tap.end - column, first, count);
      const float* start = line + tap.reach[2] * width.memory_stride + (column + first) * step;
      for (int64_t i = 0; i < first; ++i) starts[i] = patch(line, column + i, patches);
      for (int64_t i = first; i < end; ++i, start += step) starts[i] = start;
      for (int64_t i = end; i < count; ++i) starts[i] = patch(line, column + i, patches);
    }
    starts += pitch;
  }
}

/// A tap that reaches into the left or right padding. A joined one is partly real, so it is put together in `patches`.
const float* WindowRows::patch(const float* line, int64_t column, float*& patches) const {
  if (!join_rows_) return padding_.data();
  const Axis& width = axes_[2];
  const int64_t corner = column * width.stride - width.pad, channels = width.memory_stride;
  const int64_t first = std::max<int64_t>(corner, 0), end = std::min(corner + width.size, width.input);
  float* patch = std::exchange(patches, std::ranges::copy(padding_, patches).out);
  if (first < end) std::copy(line + first * channels, line + end * channels, patch + (first - corner) * channels);
  return patch;
}

}  // namespace ingot::cpu
