#include "runtime/disk/entry_folder.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/files.hpp"
#include "base/folder.hpp"
#include "checkpoint/file.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

class EntryFolderTest : public testing::Test {
 protected:
  static constexpr int kEntryBytes = 8000;
  static constexpr int kRoom = 16;  // entries

  static std::vector<std::byte> bytes_for(uint32_t number) {
    std::vector<std::byte> bytes(kEntryBytes, static_cast<std::byte>(number));
    return bytes;
  }

  /// Higher numbers are newer.
  static bool put(const EntryFolder& into, uint32_t number) {
    return into.write({number}, bytes_for(number),
                      EntryFolder::Date::clock::now() + std::chrono::minutes(number));
  }

  bool is_sound(uint32_t number) const {
    std::vector<std::byte> bytes(kEntryBytes);
    if (!folder.read({number}, bytes)) return false;
    EXPECT_EQ(bytes, bytes_for(number));
    return true;
  }

  int entries() const {
    return static_cast<int>(std::ranges::count_if(
        list_folder(own), [](const std::string& name) { return name.ends_with(".kv"); }));
  }

  /// Of the entry with a number below 10.
  fs::path file_of(int number) const {
    return own / ("0000000" + std::to_string(number) + std::string(56, '0') + ".kv");
  }

  const TempFolder temp;
  const fs::path own = temp.path() / "new/ingot-prefixes";
  const int64_t limit = kRoom * EntryFolder::file_bytes(kEntryBytes);
  const EntryFolder folder{own.parent_path(), limit};
};

TEST_F(EntryFolderTest, OnlyItsUserCanOpenItsFiles) {
  const mode_t before = umask(0);
  ASSERT_TRUE(put(folder, 1));
  umask(before);
  EXPECT_EQ(fs::status(own).permissions(), fs::perms::owner_all);
  for (const std::string& name : list_folder(own))
    EXPECT_EQ(fs::status(own / name).permissions(), fs::perms::owner_read | fs::perms::owner_write) << name;
  EXPECT_TRUE(is_sound(1));
}

TEST_F(EntryFolderTest, AFolderThatOthersCanOpenIsNotUsed) {
  ASSERT_TRUE(put(folder, 1));
  fs::permissions(own, fs::perms::all);
  EXPECT_FALSE(is_sound(1));
  EXPECT_FALSE(put(folder, 2));
  EXPECT_ERROR(EntryFolder(own.parent_path(), limit), ErrorCode::io, "only this user can open");
  EXPECT_ERROR(EntryFolder(temp.write("file", ""), limit), ErrorCode::io, "cannot keep the prefix cache in");
}

TEST_F(EntryFolderTest, ALinkThatItCannotUseIsRefusedAsSuch) {
  fs::create_directory(temp.path() / "other");
  fs::create_directory_symlink(own, temp.path() / "other" / own.filename());
  EXPECT_ERROR(EntryFolder(temp.path() / "other", limit), ErrorCode::io, "not a link");
  fs::create_directory_symlink("absent", temp.path() / "broken");
  EXPECT_ERROR(EntryFolder(temp.path() / "broken", limit), ErrorCode::io, "Not a directory");
}

TEST_F(EntryFolderTest, ADamagedOrMisnamedEntryIsAMissAndIsRemoved) {
  ASSERT_TRUE(put(folder, 1) && put(folder, 2));
  const std::string sound = read_file(file_of(1), SIZE_MAX);
  std::vector<std::string> faults{"",
                                  sound.substr(0, 20),
                                  sound.substr(0, sound.size() - 1),
                                  sound + "x",
                                  std::string(sound.size(), '\0'),
                                  read_file(file_of(2), SIZE_MAX)};
  for (const size_t place : {size_t{0}, size_t{32}, sound.size() - 1}) faults.emplace_back(sound)[place] ^= 1;
  for (const std::string& fault : faults) {
    temp.write(file_of(1), fault);
    EXPECT_FALSE(is_sound(1));
    EXPECT_FALSE(folder.has({1}));
  }
  temp.write(file_of(1), sound);
  EXPECT_TRUE(is_sound(1));
}

TEST_F(EntryFolderTest, TheOldestEntriesMakeRoomAndNoOtherFile) {
  const fs::path other = temp.write("new/notes.kv", "mine");
  for (uint32_t number = 1; number <= 100; ++number) {
    ASSERT_TRUE(put(folder, number));
    ASSERT_TRUE(folder.set_date({1}, EntryFolder::Date::clock::now() + std::chrono::hours(10)));
    ASSERT_LE(entries(), kRoom);
    if (number % 30 == 0) temp.write(own / "ledger", std::string(number - 30, '\0'));
  }
  EXPECT_TRUE(is_sound(1) && is_sound(90) && is_sound(100) && !is_sound(80));
  EntryFolder(own.parent_path(), limit / 4).tidy();
  EXPECT_LE(entries(), kRoom / 4);
  EXPECT_TRUE(is_sound(100) && fs::exists(other));
}

TEST_F(EntryFolderTest, WritersShareTheLimit) {
  std::vector<std::thread> writers;
  for (uint32_t first = 0; first < 3; ++first) {
    writers.emplace_back([&, first] {
      const EntryFolder same(own.parent_path(), limit);
      for (uint32_t number = first * 10; number < first * 10 + 40; ++number) put(same, number);
    });
  }
  for (std::thread& writer : writers) writer.join();
  int sound = 0;
  const int listed = entries();
  for (uint32_t number = 0; number < 60; ++number) sound += is_sound(number) ? 1 : 0;
  EXPECT_EQ(sound, listed);
  EXPECT_GT(sound, 0);
  EXPECT_LE(sound, kRoom);
}

TEST_F(EntryFolderTest, AWriterGivesUpOnALockThatIsKept) {
  ASSERT_TRUE(put(folder, 1));
  const File ledger(own / "ledger", File::Mode::update);
  ASSERT_TRUE(ledger.try_lock());
  EXPECT_FALSE(put(folder, 2));
  EXPECT_TRUE(is_sound(1));
}

TEST_F(EntryFolderTest, AWriteThatFailsOrIsKilledLeavesNothing) {
  ASSERT_TRUE(put(folder, 1));
  const auto names = list_folder(own);
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  const rlimit full{kEntryBytes / 2, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &full);
  const bool was_written = put(folder, 2);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_FALSE(was_written);
  EXPECT_EQ(list_folder(own), names);

  temp.write(own / "unfinished", "half");
  folder.tidy();
  EXPECT_EQ(list_folder(own), names);
  EXPECT_TRUE(is_sound(1) && put(folder, 2) && is_sound(2));
}

TEST_F(EntryFolderTest, ItIsMadeAgainOnceRemoved) {
  fs::remove_all(own.parent_path());
  EXPECT_FALSE(is_sound(1));
  EXPECT_TRUE(put(folder, 1) && is_sound(1));
}

}  // namespace
}  // namespace ingot
