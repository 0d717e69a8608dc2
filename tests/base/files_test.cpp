#include "base/files.hpp"

#include <sys/stat.h>

#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

using enum ErrorCode;

TEST(CheckpointFiles, AreReadUpToTheirLimit) {
  const TempFolder folder;
  EXPECT_EQ(read_checkpoint_file(folder.write("a", "\xEF\xBB\xBFxyz"), 6), "xyz");
  EXPECT_EQ(read_checkpoint_file(folder.write("a", ""), 6), "");
  EXPECT_ERROR(read_checkpoint_file(folder.write("a", "1234567"), 6), bad_checkpoint, "limit of 6 bytes");
}

TEST(CheckpointFiles, MustBeRegular) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(read_checkpoint_file(folder.path() / "pipe", 6), io, "pipe: not a regular file");
  EXPECT_ERROR(read_checkpoint_file(folder.path(), 6), io, "not a regular file");
  EXPECT_ERROR(read_checkpoint_file(folder.path() / "absent", 6), not_found, "absent");
}

}  // namespace
}  // namespace ingot
