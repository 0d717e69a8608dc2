// Files that hold what a user has said. A new one is for its owner alone.
#pragma once

#include <filesystem>
#include <string_view>

namespace ingot::cli {

/// The file gets all of `text`, or stays as it was. An existing one keeps its permissions, and a link to it
/// stays a link.
void replace_file(const std::filesystem::path& file, std::string_view text);
/// Also takes the file's permissions away from others.
void append_to_file(const std::filesystem::path& file, std::string_view text);
/// Makes the folder and those above it, where they are missing.
void make_private_folder(const std::filesystem::path& folder);

}  // namespace ingot::cli
