#pragma once

#include <stdexcept>
#include <string>

namespace ingot {

/// Why an operation failed. Later releases may add codes.
enum class ErrorCode {
  invalid_argument,         ///< The request or an option is wrong.
  context_length_exceeded,  ///< The prompt does not fit the context.
  not_found,                ///< No such file, folder or hub model.
  bad_checkpoint,           ///< A model's file is truncated, malformed or inconsistent.
  unsupported,              ///< Valid, but not implemented by this build or device.
  out_of_memory,            ///< The model does not fit the memory budget, or an allocation failed.
  io,                       ///< Reading or writing a file failed.
  network,                  ///< The hub could not be reached, or refused.
  device,                   ///< The device failed.
  overloaded,               ///< The request queue is full.
  cancelled,
};

/// The exception that the library throws. `what()` is written for the end user.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace ingot
