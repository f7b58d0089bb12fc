#include "build/calibration_cache.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <optional>
#include <ranges>

#include "NvInferVersion.h"
#include "support/error.h"

namespace ingot {
namespace {

constexpr double kLargestInt8 = 127;
constexpr std::string_view kLayerMark = "#ingot-layer ";
constexpr const char* kLayersAttribute = "calibrated_layers";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks(" \t\r\0", 4);
  const size_t first = text.find_first_not_of(kBlanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::optional<float> float_of(std::string_view hex) {
  uint32_t bits = 0;
  const auto [end, problem] = std::from_chars(hex.begin(), hex.end(), bits, 16);
  const auto number = std::bit_cast<float>(bits);
  return problem == std::errc() && end == hex.end() && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

void append_hex(std::string& text, float number) {
  fmt::format_to(std::back_inserter(text), "{:08x}", std::bit_cast<uint32_t>(number));
}

double range_of(std::string_view hex, int line) {
  const std::optional<float> scale = float_of(hex);
  // Leading zeros may be left out, so a number that was cut short reads as one far below any real scale.
  constexpr float kLeastScale = 1e-28F;
  require(scale && (*scale == 0 || *scale >= kLeastScale),
          "line {} of the calibration cache has '{}', which is not a scale in 8 hexadecimal digits", line, hex);
  return scale.value() * kLargestInt8;
}

/// "wide|bytes DIGITS name", where the digits are the magnitude and then the four numbers of each channel.
std::string describe(const std::string& name, const CalibratedLayer& layer) {
  std::string text = layer.is_wide ? "wide " : "bytes ";
  append_hex(text, layer.magnitude);
  for (const auto& [low, high, mean, deviation] : layer.channels) {
    for (const float number : {low, high, mean, deviation}) append_hex(text, number);
  }
  return text + " " + name;
}

void read_layer(CalibratedLayers& layers, std::string_view text, int line) {
  const auto expect = [&](bool holds) {
    require(holds, "line {} of the calibration cache is damaged; delete the line, or calibrate again", line);
  };
  const auto take_word = [&] {
    const size_t end = text.find(' ');
    expect(end != std::string_view::npos);
    return std::exchange(text, text.substr(end + 1)).substr(0, end);
  };
  const std::string_view kind = take_word();
  std::string_view digits = take_word();
  const auto take_number = [&] {
    constexpr size_t kDigits = 8;
    const auto number = digits.size() >= kDigits ? float_of(digits.substr(0, kDigits)) : std::nullopt;
    expect(number.has_value());
    digits.remove_prefix(kDigits);
    return number.value();
  };
  expect(kind == "wide" || kind == "bytes");
  CalibratedLayer layer{kind == "wide", take_number()};
  while (!digits.empty()) {
    layer.channels.push_back({take_number(), take_number(), take_number(), take_number()});
    expect(layer.channels.back().low <= layer.channels.back().high && layer.channels.back().deviation >= 0);
  }
  layers[std::string(text)] = std::move(layer);
}

/// The format cannot hold other names, so what they name stays in floating point or has one range for all channels.
bool fits_a_line(const std::string& name) { return name.find_first_of("\r\n") == std::string::npos; }

}  // namespace

std::string write_calibration_cache(const CalibrationCache& cache, std::string_view algorithm) {
  std::string text = fmt::format("TRT-{}-{}\n", NV_TENSORRT_VERSION, algorithm);
  const auto add_line = [&](std::string_view name, double scale) {
    text.append(name).append(": ");
    append_hex(text, static_cast<float>(scale));
    text += '\n';
  };
  for (const auto& [name, range] : cache.tensors) {
    if (fits_a_line(name)) add_line(name, range / kLargestInt8);
  }
  for (const auto& [name, layer] : cache.layers) {
    if (fits_a_line(name)) add_line(std::string(kLayerMark) + describe(name, layer), 0);
  }
  return text;
}

CalibrationCache read_calibration_cache(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  require(!text.starts_with("\xFF\xFE"), "the calibration cache is in UTF-16; save it as UTF-8");
  require(text.starts_with("TRT-"), "this is not a calibration cache, whose first line starts with 'TRT-'");

  const char line_end = text.contains('\n') ? '\n' : '\r';
  CalibrationCache cache;
  for (int number = 0; const auto piece : std::views::split(text, line_end)) {
    const std::string_view line(piece);
    require(!trimmed(line).contains('\r'), "the calibration cache mixes line ends, at line {}", number + 1);
    if (++number == 1 || trimmed(line).empty()) continue;
    const size_t colon = line.rfind(':');
    require(colon != std::string_view::npos, "line {} of the calibration cache is not 'name: scale'", number);
    const double range = range_of(trimmed(line.substr(colon + 1)), number);
    const std::string_view name = line.substr(0, colon);
    if (range > 0) {
      cache.tensors[std::string(name)] = range;
    } else if (name.starts_with(kLayerMark)) {
      read_layer(cache.layers, name.substr(kLayerMark.size()), number);
    }
  }
  return cache;
}

void set_calibrated_layers(Settings& settings, const CalibratedLayers& layers) {
  settings.attributes[kLayersAttribute] = write_calibration_cache({.layers = layers}, "Layers");
}

CalibratedLayers calibrated_layers(const Settings& settings) {
  const auto found = settings.attributes.find(kLayersAttribute);
  return found == settings.attributes.end() ? CalibratedLayers() : read_calibration_cache(found->second).layers;
}

}  // namespace ingot
