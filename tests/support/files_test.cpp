#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/disk_cache.h"
#include "support/system.h"
#include "testing/engines.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

/// Root may write anything, so it runs `action` as another user, who gets `folder`.
void as_plain_user(const fs::path& folder, const std::function<void()>& action) {
  constexpr uid_t kNobody = 65534;
  if (geteuid() != 0) return action();
  ASSERT_EQ(chown(folder.c_str(), kNobody, kNobody), 0);
  ASSERT_EQ(seteuid(kNobody), 0);
  action();
  ASSERT_EQ(seteuid(0), 0);
}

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

TEST_F(Files, StayWholeWhenTheWriterIsKilled) {
  write_file(file, text("old"));
  const auto die_halfway = [&] {
    const rlimit tight{4, 4};
    setrlimit(RLIMIT_FSIZE, &tight);
    std::signal(SIGXFSZ, [](int /*signal*/) { raise(SIGKILL); });
    write_file(file, text("far too long"));
  };
  EXPECT_EXIT(die_halfway(), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(read_file(file).text(), "old");

  const int unnamed = open(folder.path.c_str(), O_WRONLY | O_TMPFILE, 0);
  EXPECT_EQ(count_in(folder.path), unnamed >= 0 ? 1 : 2);
  close(unnamed);
}

TEST_F(Files, ThatAreReadOnlyAreNotReplaced) {
  as_plain_user(folder.path, [&] {
    write_file(file, text("old"));
    fs::permissions(file, fs::perms::owner_read);
    EXPECT_THAT(failure_of([&] { write_file(file, text("new")); }), HasSubstr("Permission denied"));
    EXPECT_EQ(read_file(file).text(), "old");
  });
}

TEST_F(Files, MayHaveTheLongestPathAndName) {
  fs::path deep = folder.path;
  while (deep.native().size() < PATH_MAX - 200) deep /= std::string(100, 'd');
  deep /= std::string(PATH_MAX - 4 - deep.native().size(), 'd');
  fs::create_directories(deep);
  for (const fs::path& path : {deep / "f", folder.path / std::string(NAME_MAX, 'f')}) {
    write_file(path, text("old"));
    write_file(path, text("new"));
    EXPECT_EQ(read_file(path).text(), "new");
    EXPECT_THAT(failure_of([&] { check_writable(path.native() + "f"); }), HasSubstr("too long"));
  }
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

TEST_F(Files, InACacheOfAnotherUserAreIgnored) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a folder away";
  const DiskCache cache("things", 1 << 20);
  cache.insert("key", text("value"));
  ASSERT_EQ(chown((folder.path / "things").c_str(), 1, 1), 0);
  cache.insert("other", text("value"));
  EXPECT_FALSE(cache.find("key"));
  EXPECT_EQ(count_in(folder.path / "things"), 1);
}

TEST_F(Files, InAReadOnlyCacheAreStillFound) {
  as_plain_user(folder.path, [&] {
    const DiskCache cache("things", 1 << 20);
    cache.insert("key", text("value"));
    fs::permissions(folder.path / "things", fs::perms::owner_write, fs::perm_options::remove);
    cache.insert("other", text("value"));
    EXPECT_TRUE(cache.find("key"));
    EXPECT_FALSE(cache.find("other"));
    fs::permissions(folder.path / "things", fs::perms::owner_all);
  });
}

TEST_F(Files, InACacheThatWasDeletedAreKeptAgain) {
  const DiskCache cache("things", 1 << 20);
  cache.insert("key", text("value"));
  fs::remove_all(folder.path / "things");
  cache.insert("key", text("value"));
  EXPECT_TRUE(cache.find("key"));
}

TEST_F(Files, InASharedCacheAreWholeOrMissing) {
  std::vector<std::jthread> writers;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    writers.emplace_back([letter] {
      const DiskCache cache("things", 1 << 20);
      for (int i = 0; i < 20; ++i) {
        cache.insert("key", text(std::string(10000, letter)));
        const Blob found = cache.find("key").value();
        EXPECT_EQ(found.text(), std::string(10000, found.text().front()));
      }
    });
  }
}

TEST_F(Files, InACacheOfSmallEntriesStayNearItsLimit) {
  constexpr int kEntriesThatFit = 640;
  const DiskCache cache("things", kEntriesThatFit * 100);
  for (int i = 0; i < 2 * kEntriesThatFit; ++i) cache.insert(std::to_string(i), text(std::string(92, 'x')));
  EXPECT_LT(count_in(folder.path / "things"), kEntriesThatFit * 1.1);
  EXPECT_TRUE(cache.find(std::to_string(2 * kEntriesThatFit - 1)));
  EXPECT_FALSE(cache.find("0"));
}

TEST_F(Files, InACacheStayWithinItsLimit) {
  const DiskCache cache("things", 1000);
  for (int i = 0; i < 30; ++i) cache.insert(std::to_string(i), text(std::string(92, 'x')));  // 100 with the checksum.
  EXPECT_EQ(count_in(folder.path / "things"), 10);
}

}  // namespace
}  // namespace ingot
