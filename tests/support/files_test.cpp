#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>

#include "support/disk_cache.h"
#include "support/system.h"
#include "testing/engines.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class Files : public ::testing::Test {
 protected:
  static std::array<Blob, 1> text(std::string_view content) { return {Blob::copy_of(content)}; }
  static int64_t count_in(const fs::path& path) { return std::ranges::distance(fs::directory_iterator(path)); }

  TemporaryCacheFolder folder;
  fs::path file = folder.path / "file";
};

TEST_F(Files, AreWrittenInPiecesAndReadBack) {
  write_file(file, std::array{Blob::copy_of("ab"), Blob(), Blob::copy_of("c")});
  EXPECT_EQ(read_file(file).text(), "abc");
  const Blob mapped = map_file(file);
  write_file(file, text("new"));
  EXPECT_EQ(mapped.text(), "abc");
}

TEST_F(Files, StayWholeWhenTheDiskFills) {
  write_file(file, text("old"));
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{4, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const std::string failure = failure_of([&] { write_file(file, text("far too long")); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(failure, HasSubstr("cannot write"));
  EXPECT_EQ(read_file(file).text(), "old");
  EXPECT_EQ(count_in(folder.path), 1);
}

TEST_F(Files, KeepTheirLinksAndPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  write_file(file, text("old"));
  fs::permissions(file, kPrivate);
  fs::create_symlink(file, folder.path / "link");
  write_file(folder.path / "link", text("new"));
  EXPECT_EQ(read_file(file).text(), "new");
  EXPECT_EQ(fs::status(file).permissions(), kPrivate);
}

TEST_F(Files, AreCheckedWithoutATrace) {
  check_writable(file);
  EXPECT_EQ(count_in(folder.path), 0);
  EXPECT_THAT(failure_of([&] { check_writable(file / "below"); }), HasSubstr("No such file"));
  EXPECT_THAT(failure_of([&] { check_writable(folder.path); }), HasSubstr("it is a folder"));
  EXPECT_THAT(failure_of([&] { read_file(folder.path); }), HasSubstr("not a regular file"));
}

TEST_F(Files, InACacheAreMissesWhenDamagedOrMisnamed) {
  const DiskCache cache("things", 1 << 20);
  cache.insert("key", text("value"));
  EXPECT_EQ(cache.find("key").value().text(), "value");
  fs::copy(folder.path / "things/key", folder.path / "things/other");
  EXPECT_FALSE(cache.find("other"));
  fs::resize_file(folder.path / "things/key", 12);
  EXPECT_FALSE(cache.find("key"));
}

TEST_F(Files, InACacheThatOthersCanWriteAreIgnored) {
  DiskCache("things", 1 << 20).insert("key", text("value"));
  fs::permissions(folder.path / "things", fs::perms::all);
  EXPECT_FALSE(DiskCache("things", 1 << 20).find("key"));
}

TEST_F(Files, InACacheStayWithinItsLimit) {
  const DiskCache cache("things", 1000);
  for (int i = 0; i < 30; ++i) cache.insert(std::to_string(i), text(std::string(92, 'x')));  // 100 with the checksum.
  EXPECT_EQ(count_in(folder.path / "things"), 10);
}

}  // namespace
}  // namespace ingot
