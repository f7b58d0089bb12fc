#include "plan/timing_cache.h"

#include <sstream>

#include "support/error.h"
#include "support/hash.h"

// The format is text: a line "ingot-timing-cache DIGEST", where the digest is that of the rest, and then for each entry
// a line "KEY MICROSECONDS TACTIC [PARAMETER VALUE]...".

namespace ingot {
namespace {

std::string header_for(std::string_view body) { return fmt::format("ingot-timing-cache {}\n", digest(body)); }

}  // namespace

std::optional<TimingCache::Entry> TimingCache::find(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

void TimingCache::insert(const std::string& key, Entry entry) {
  const std::scoped_lock lock(mutex_);
  entries_.insert_or_assign(key, std::move(entry));
}

void TimingCache::merge(const TimingCache& other) {
  if (&other == this) return;
  const std::scoped_lock lock(mutex_, other.mutex_);
  entries_.insert(other.entries_.begin(), other.entries_.end());
}

void TimingCache::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

size_t TimingCache::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

std::string TimingCache::serialize() const {
  const std::scoped_lock lock(mutex_);
  std::string body;
  for (const auto& [key, entry] : entries_) {
    body += fmt::format("{} {} {}", key, entry.time_us, entry.tactic.name);
    for (const auto& [name, value] : entry.tactic.parameters) body += fmt::format(" {} {}", name, value);
    body += '\n';
  }
  return header_for(body) + body;
}

void TimingCache::read(std::string_view bytes) {
  const std::string_view body = bytes.substr(bytes.find('\n') + 1);
  require(bytes.starts_with(header_for(body)), "the timing cache is damaged, or was not written by Ingot");
  std::istringstream lines{std::string(body)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    words.imbue(std::locale::classic());
    std::string key, name;
    Entry entry{};
    words >> key >> entry.time_us >> entry.tactic.name;
    for (int64_t value = 0; words >> name >> value;) entry.tactic.parameters[name] = value;
    insert(key, std::move(entry));
  }
}

}  // namespace ingot
