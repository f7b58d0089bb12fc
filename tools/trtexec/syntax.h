#pragma once

// The small languages of flag values. Each parser fails with a message that quotes the text it could not read.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "log.h"

namespace trtexec {

using Shape = std::vector<int64_t>;

/// One entry of a list such as `images:1x3x224x224,mask:1x224`.
template <class T>
struct Named {
  std::string name;  ///< May hold one `*`, which matches any text.
  T value;
};

template <class T>
using NamedList = std::vector<Named<T>>;

/// Splits outside quotes, trims blanks and drops empty pieces.
std::vector<std::string> split(std::string_view text, char separator);
/// `a,'b,c'`, without the quotes.
std::vector<std::string> parse_names(std::string_view text);
/// A name ends at its closing quote, else at the last colon of its entry.
NamedList<std::string> parse_named_list(std::string_view text);

int64_t parse_integer(std::string_view text);
double parse_number(std::string_view text);
/// Bytes, from `512`, `1.5G` or `1024MiB`. Units are powers of two, and a bare number is MiB.
int64_t parse_size(std::string_view text);
/// `1x3x224x224`; `scalar` or nothing for rank 0.
Shape parse_shape(std::string_view text);
std::string to_string(const Shape& shape);

bool equal_ignoring_case(std::string_view a, std::string_view b);
bool matches(std::string_view pattern, std::string_view name);

/// The value for `name`, or null. An exact name wins over patterns, and a later entry over an earlier one.
template <class T>
const T* lookup(const NamedList<T>& list, std::string_view name) {
  const T* by_pattern = nullptr;
  for (auto entry = list.rbegin(); entry != list.rend(); ++entry) {
    if (entry->name == name) return &entry->value;
    if (by_pattern == nullptr && matches(entry->name, name)) by_pattern = &entry->value;
  }
  return by_pattern;
}

/// Fails unless `pattern` matches one of `known`, which are the model's `noun`s.
void require_known(std::string_view flag, std::string_view pattern, std::string_view noun,
                   const std::vector<std::string>& known);

template <class T>
void require_known(std::string_view flag, const NamedList<T>& list, std::string_view noun,
                   const std::vector<std::string>& known) {
  for (const Named<T>& entry : list) require_known(flag, entry.name, noun, known);
}

/// `candidates` by rising edit distance from `text`, ignoring case, as far as `max_distance`.
std::vector<std::string> nearest(std::string_view text, const std::vector<std::string>& candidates,
                                 size_t max_distance);

/// The value that `text` names among `choices`, in any case.
template <class T>
T parse_choice(std::string_view text, const NamedList<T>& choices) {
  std::string names;
  for (const Named<T>& choice : choices) {
    if (equal_ignoring_case(choice.name, text)) return choice.value;
    names += (names.empty() ? "" : ", ") + choice.name;
  }
  fail("'{}' is not one of {}", text, names);
}

}  // namespace trtexec
