#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "plan/tactic.h"

namespace ingot {

/// The tuner's decisions, by a digest of the device, the options and the problem. Thread-safe.
/// An entry is only advice: the tuner follows it if the back end still offers that tactic.
class TimingCache {
 public:
  struct Entry {
    Tactic tactic;
    double time_us;
  };

  std::optional<Entry> find(const std::string& key) const;
  void insert(const std::string& key, Entry entry);
  void merge(const TimingCache& other);
  void clear();
  size_t size() const;

  std::string serialize() const;
  /// Adds the entries of a serialized cache. Throws, and adds nothing, if it is damaged or not Ingot's.
  void read(std::string_view bytes);

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace ingot
