#pragma once

#include <filesystem>
#include <string>

namespace ingot {

/// The contents of a file, or its first `most_bytes`.
std::string read_file(const std::filesystem::path& path, size_t most_bytes);

/// The contents of a text file, without a UTF-8 byte order mark.
std::string read_text_file(const std::filesystem::path& path);

/// The same for a file that came with a checkpoint. Refuses a pipe or a device, which may never end, and a
/// file of over `most_bytes`.
std::string read_checkpoint_file(const std::filesystem::path& path, size_t most_bytes);

}  // namespace ingot
