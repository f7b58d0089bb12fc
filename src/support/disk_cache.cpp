#include "support/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "support/error.h"
#include "support/hash.h"
#include "support/system.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

fs::path cache_root() {
  if (const auto folder = environment_variable("INGOT_CACHE_DIR")) return *folder;
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return fs::path(*folder) / "ingot";
  if (const auto home = environment_variable("HOME")) return fs::path(*home) / ".cache" / "ingot";
  return {};
}

/// Entries hold machine code, so whoever can write them can run code as this user.
/// Asked at every use, since the folder may be deleted or replaced while a process runs.
bool is_private(const fs::path& folder) {
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool make_private_folder(const fs::path& folder) {
  fs::create_directories(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);
  return is_private(folder);
}

/// Ends each entry. It covers the key, so that a file under another's name is a miss too.
uint64_t checksum(std::string_view key, std::span<const Blob> pieces) {
  return hash_combine(hash_bytes(std::as_bytes(std::span(key))), hash_pieces(pieces));
}

void trim(const fs::path& folder, int64_t limit) {
  struct Entry {
    fs::file_time_type used;
    int64_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  int64_t total = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    std::error_code gone;  // Another process may be trimming too.
    const auto size = static_cast<int64_t>(file.file_size(gone));
    if (gone) continue;
    entries.push_back({file.last_write_time(gone), size, file.path()});
    total += size;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= limit) break;
    fs::remove(entry.path);
    total -= entry.size;
  }
}

}  // namespace

DiskCache::DiskCache(std::string_view name, int64_t limit) : limit_(limit) {
  const fs::path root = cache_root();
  if (!root.empty()) folder_ = root / name;
}

std::optional<Blob> DiskCache::find(std::string_view key) const try {
  const fs::path path = folder_ / key;
  if (!is_private(folder_) || !fs::exists(path)) return std::nullopt;
  const Blob file = read_file(path);
  uint64_t stored = 0;
  if (file.size() < sizeof stored) return std::nullopt;
  const Blob content = file.slice(0, file.size() - sizeof stored);
  std::memcpy(&stored, file.data() + content.size(), sizeof stored);
  if (stored != checksum(key, {&content, 1})) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  return content;
} catch (const std::exception&) {
  return std::nullopt;
}

void DiskCache::insert(std::string_view key, std::span<const Blob> pieces) const try {
  size_t size = 0;
  for (const Blob& piece : pieces) size += piece.size();
  if (folder_.empty() || size > limit_ || !make_private_folder(folder_)) return;
  const uint64_t sum = checksum(key, pieces);
  std::vector<Blob> file(pieces.begin(), pieces.end());
  file.emplace_back(nullptr, std::as_bytes(std::span(&sum, 1)));
  write_file(folder_ / key, file);

  // Listing the folder costs more than storing a small entry. So trim with a chance that grows with the entry's size,
  // which keeps the expected excess near a sixty-fourth of the limit.
  if (sum % (limit_ / 64 + 1) <= size) trim(folder_, limit_);
} catch (const std::exception&) {
  return;
}

}  // namespace ingot
