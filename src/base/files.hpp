#pragma once

#include <filesystem>
#include <string>

namespace ingot {

/// The contents of a file, or its first `most_bytes`.
std::string read_file(const std::filesystem::path& path, size_t most_bytes);

/// The contents of a text file, without a UTF-8 byte order mark.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace ingot
