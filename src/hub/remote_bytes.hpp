#pragma once

#include <memory>

#include "checkpoint/byte_source.hpp"
#include "hub/remote.hpp"

namespace ingot {

/// The first read of a file fetches up to this much, which holds most headers whole.
constexpr int64_t kReadAheadBytes = 256 << 10;

/// A file on the hub, read by range requests. Nothing of it is checked against its checksum or enters the
/// cache. It shares `remote`, and so is for one thread at a time.
std::shared_ptr<const ByteSource> open_remote_bytes(std::shared_ptr<Remote> remote, RemoteFile file);

}  // namespace ingot
