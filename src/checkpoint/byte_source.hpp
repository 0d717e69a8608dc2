#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "ingot/error.hpp"

namespace ingot {

/// The bytes of a file, on a disk or still on the hub. A format's reader takes one of these and not a path,
/// so that it can describe a model before the model is downloaded. Any thread may call.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// For a remote one, only a name for messages.
  virtual const std::filesystem::path& path() const = 0;
  virtual int64_t size() const = 0;
  /// A remote one throws `ErrorCode::unsupported` if its server cannot skip to `offset`.
  virtual void read(int64_t offset, std::span<std::byte> out) const = 0;
  /// Whether a read costs a request. Such a file is opened to be described, and never to be run.
  virtual bool is_remote() const = 0;
};

/// False for a failure of the network, and for the caller's own cancelling.
inline bool is_about_the_model(const Error& error) {
  return error.code() != ErrorCode::network && error.code() != ErrorCode::cancelled;
}

}  // namespace ingot
