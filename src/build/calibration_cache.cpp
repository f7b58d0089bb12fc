#include "build/calibration_cache.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <ranges>

#include "NvInferVersion.h"
#include "support/error.h"

namespace ingot {
namespace {

constexpr double kLargestInt8 = 127;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks(" \t\r\0", 4);
  const size_t first = text.find_first_not_of(kBlanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

double range_of(std::string_view hex, int line) {
  uint32_t bits = 0;
  const auto [end, problem] = std::from_chars(hex.begin(), hex.end(), bits, 16);
  const auto scale = std::bit_cast<float>(bits);
  // Leading zeros may be left out, so a number that was cut short reads as one far below any real scale.
  constexpr float kLeastScale = 1e-28F;
  require(problem == std::errc() && end == hex.end() && std::isfinite(scale) && (bits == 0 || scale >= kLeastScale),
          "line {} of the calibration cache has '{}', which is not a scale in 8 hexadecimal digits", line, hex);
  return scale * kLargestInt8;
}

}  // namespace

std::string write_calibration_cache(const TensorRanges& ranges, std::string_view algorithm) {
  std::string text = fmt::format("TRT-{}-{}\n", NV_TENSORRT_VERSION, algorithm);
  for (const auto& [name, range] : ranges) {
    if (name.find_first_of("\r\n") != std::string::npos)
      continue;  // The format cannot hold it, so that tensor stays in floating point.
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(static_cast<float>(range / kLargestInt8)));
  }
  return text;
}

TensorRanges read_calibration_cache(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  require(!text.starts_with("\xFF\xFE"), "the calibration cache is in UTF-16; save it as UTF-8");
  require(text.starts_with("TRT-"), "this is not a calibration cache, whose first line starts with 'TRT-'");

  const char line_end = text.contains('\n') ? '\n' : '\r';
  TensorRanges ranges;
  for (int number = 0; const auto piece : std::views::split(text, line_end)) {
    const std::string_view line(piece);
    require(!trimmed(line).contains('\r'), "the calibration cache mixes line ends, at line {}", number + 1);
    if (++number == 1 || trimmed(line).empty()) continue;
    const size_t colon = line.rfind(':');
    require(colon != std::string_view::npos, "line {} of the calibration cache is not 'name: scale'", number);
    const double range = range_of(trimmed(line.substr(colon + 1)), number);
    if (range > 0) ranges[std::string(line.substr(0, colon))] = range;
  }
  return ranges;
}

}  // namespace ingot
