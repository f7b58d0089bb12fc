#include "syntax.h"

#include <cctype>
#include <charconv>

namespace trtexec {
namespace {

bool is_quote(char c) { return c == '\'' || c == '"'; }

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

/// The length of the quoted text that `text` starts with, quotes included, or 0.
size_t quoted_length(std::string_view text) {
  if (text.empty() || !is_quote(text.front())) return 0;
  const size_t close = text.find(text.front(), 1);
  return close == std::string_view::npos ? 0 : close + 1;
}

std::string unquote(std::string_view text) {
  text = trim(text);
  const bool quoted = !text.empty() && quoted_length(text) == text.size();
  return std::string(quoted ? text.substr(1, text.size() - 2) : text);
}

template <class T>
std::optional<T> whole_number(std::string_view text) {
  text = trim(text);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!(text = trim(text)).empty()) {
    const size_t end = std::min(text.find(separator, quoted_length(text)), text.size());
    if (end > 0) pieces.emplace_back(trim(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::vector<std::string> parse_names(std::string_view text) {
  std::vector<std::string> names = split(text, ',');
  for (std::string& name : names) name = unquote(name);
  return names;
}

NamedList<std::string> parse_named_list(std::string_view text) {
  NamedList<std::string> list;
  for (const std::string_view entry : split(text, ',')) {
    const size_t quoted = quoted_length(entry);
    const size_t colon = quoted > 0 ? entry.find(':', quoted) : entry.rfind(':');
    require(colon != std::string_view::npos && colon > 0, "'{}' is not of the form name:value", entry);
    list.push_back({unquote(entry.substr(0, colon)), unquote(entry.substr(colon + 1))});
  }
  return list;
}

int64_t parse_integer(std::string_view text) {
  const auto value = whole_number<int64_t>(text);
  if (!value) fail("'{}' is not a whole number", text);
  return *value;
}

double parse_number(std::string_view text) {
  const auto value = whole_number<double>(text);
  if (!value || !std::isfinite(*value)) fail("'{}' is not a number", text);
  return *value;
}

int64_t parse_size(std::string_view text) {
  static const NamedList<int> units = {{"B", 0},   {"K", 10},   {"KB", 10}, {"KiB", 10}, {"M", 20},
                                       {"MB", 20}, {"MiB", 20}, {"G", 30},  {"GB", 30},  {"GiB", 30}};
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  require(digits > 0, "'{}' is not a size such as 512, 64M or 1.5GiB", text);
  const std::string_view unit = trim(text.substr(digits));
  const double bytes = std::ldexp(parse_number(text.substr(0, digits)), parse_choice(unit.empty() ? "M" : unit, units));
  require(bytes < 0x1p63, "the size '{}' is too large", text);
  return static_cast<int64_t>(bytes);
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  if (text.empty() || text == "scalar") return shape;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find_first_of("xX", start), text.size());
    const auto extent = whole_number<int64_t>(text.substr(start, end - start));
    if (!extent) fail("'{}' is not a shape such as 1x3x224x224", text);
    shape.push_back(*extent);
    start = end + 1;
  }
  return shape;
}

std::string to_string(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

bool equal_ignoring_case(std::string_view a, std::string_view b) { return std::ranges::equal(a, b, same_letter); }

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

void require_known(std::string_view flag, std::string_view pattern, std::string_view noun,
                   const std::vector<std::string>& known) {
  if (std::ranges::any_of(known, [&](const std::string& name) { return matches(pattern, name); })) return;
  require(!known.empty(), "{} names '{}', but the model has no {}", flag, pattern, noun);

  constexpr size_t kMaxListed = 8;
  const bool all = known.size() <= kMaxListed;
  std::vector<std::string> listed = all ? known : nearest(pattern, known, SIZE_MAX);
  listed.resize(std::min(listed.size(), kMaxListed));
  fail("{} names '{}', but the model has no such {}. {}: '{}'", flag, pattern, noun, all ? "It has" : "The nearest are",
       fmt::join(listed, "', '"));
}

std::vector<std::string> nearest(std::string_view text, const std::vector<std::string>& candidates,
                                 size_t max_distance) {
  std::multimap<size_t, std::string> by_distance;
  for (const std::string& candidate : candidates) by_distance.emplace(edit_distance(text, candidate), candidate);
  std::vector<std::string> names;
  for (const auto& [distance, name] : by_distance) {
    if (distance <= max_distance) names.push_back(name);
  }
  return names;
}

}  // namespace trtexec
