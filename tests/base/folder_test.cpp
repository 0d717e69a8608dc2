#include "base/folder.hpp"

#include <gtest/gtest.h>

#include "support/failing_new.hpp"

namespace ingot {
namespace {

TEST(Folder, IsListedWholeOrThrowsWhenMemoryRunsOut) {
  const std::filesystem::path folder = "tests/fixtures/llama";
  std::set<std::string> expected;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    expected.insert(entry.path().filename());
  std::set<std::string> names;
  int failures = 0;
  while (names.empty()) {
    const FailingNew failing(failures, /*lasting=*/true);
    try {
      names = list_folder(folder);
    } catch (const std::bad_alloc&) {
      ++failures;
    }
  }
  EXPECT_EQ(names, expected);
  EXPECT_GE(failures, std::ssize(expected));
}

TEST(Folder, ThatIsMissingIsAnError) {
  std::error_code error;
  EXPECT_TRUE(list_folder("tests/no such folder", error).empty());
  EXPECT_EQ(error, std::errc::no_such_file_or_directory);
  EXPECT_THROW(list_folder("tests/no such folder"), std::filesystem::filesystem_error);
}

}  // namespace
}  // namespace ingot
