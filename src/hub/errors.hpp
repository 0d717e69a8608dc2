// Turns what the file system throws into ingot's errors.
#pragma once

#include <filesystem>

#include "base/fail.hpp"
#include "hub/model_id.hpp"

namespace ingot {

/// Runs `work`, which does `verb` to files.
template <class Work>
auto with_file_errors(const char* verb, const Work& work) {
  try {
    return work();
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorCode::io, "cannot {} {}: {}", verb, error.path1().string(), error.code().message());
  }
}

/// Runs `work`, and names the model in any error.
template <class Work>
auto downloading(const ModelId& id, const Work& work) {
  try {
    return work();
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorCode::io, "cannot download {}: {}: {}", id.to_string(), error.path1().string(),
         error.code().message());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    fail(error.code(), "cannot download {}: {}", id.to_string(), error.what());
  }
}

}  // namespace ingot
