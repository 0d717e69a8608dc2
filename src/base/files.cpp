#include "base/files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/fail.hpp"

namespace ingot {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  const int cause = errno;
  fail(cause == ENOENT ? ErrorCode::not_found : ErrorCode::io, "cannot read {}: {}", path.string(),
       std::generic_category().message(cause));
}

std::string without_byte_order_mark(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace

std::string read_file(const std::filesystem::path& path, size_t most_bytes) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail_to_read(path);
  std::string text;
  std::error_code unknown;
  if (const auto size = std::filesystem::file_size(path, unknown); !unknown)
    text.reserve(std::min<uintmax_t>(size, most_bytes));
  std::array<char, 65536> block{};
  while (const size_t count =
             std::fread(block.data(), 1, std::min(block.size(), most_bytes - text.size()), file.get())) {
    text.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail_to_read(path);
  return text;
}

std::string read_text_file(const std::filesystem::path& path) {
  return without_byte_order_mark(read_file(path, SIZE_MAX));
}

std::string read_checkpoint_file(const std::filesystem::path& path, size_t most_bytes) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::io, "cannot read {}: not a regular file", path.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size > most_bytes) {
    fail(ErrorCode::bad_checkpoint, "{} is over the limit of {}", path.string(),
         format_bytes(static_cast<int64_t>(most_bytes)));
  }
  return without_byte_order_mark(read_file(path, size));
}

}  // namespace ingot
