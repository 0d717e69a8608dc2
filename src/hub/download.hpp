// Brings whole files from the hub into the cache.
#pragma once

#include <vector>

#include "hub/cache.hpp"
#include "hub/remote.hpp"

namespace ingot {

/// What the cache lacks of `files`, counting what an earlier download left.
int64_t bytes_to_download(const RepoCache& cache, const std::vector<RemoteFile>& files);

/// Throws unless the cache's disk has room for that.
void check_space(const RepoCache& cache, const std::vector<RemoteFile>& files);

/// Puts `files` into the commit's snapshot, in order. A file appears there only once it is whole and checked.
void download(Remote& remote, const RepoCache& cache, const std::vector<RemoteFile>& files,
              const Monitor& monitor);

}  // namespace ingot
