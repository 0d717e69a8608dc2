#include "base/folder.hpp"

#include <dirent.h>

#include <cerrno>
#include <memory>
#include <string_view>

namespace ingot {

std::set<std::string> list_folder(const std::filesystem::path& folder, std::error_code& error) {
  std::set<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
  while (stream) {
    errno = 0;  // Only that tells the end from a failure.
    const dirent* entry = readdir(stream.get());
    if (entry == nullptr) break;
    if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace(name);
  }
  error.assign(errno, std::generic_category());
  return names;
}

std::set<std::string> list_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::set<std::string> names = list_folder(folder, error);
  if (error) throw std::filesystem::filesystem_error("cannot list a folder", folder, error);
  return names;
}

void empty_folder(const std::filesystem::path& folder) {
  for (const std::string& name : list_folder(folder)) {
    const std::filesystem::path entry = folder / name;
    if (is_directory(symlink_status(entry))) empty_folder(entry);
    std::filesystem::remove(entry);
  }
}

}  // namespace ingot
