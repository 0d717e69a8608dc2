// Walks folders. libstdc++'s `directory_iterator`, and so its `remove_all`, ends the process when one of its
// allocations fails.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <system_error>

namespace ingot {

/// The names of the entries. After an `error`, those that were read before it.
std::set<std::string> list_folder(const std::filesystem::path& folder, std::error_code& error);
/// Throws `std::filesystem::filesystem_error` instead.
std::set<std::string> list_folder(const std::filesystem::path& folder);
/// Removes all that a folder holds, and follows no link in it. Throws likewise.
void empty_folder(const std::filesystem::path& folder);

}  // namespace ingot
