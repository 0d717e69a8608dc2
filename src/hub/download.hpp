#pragma once

#include <vector>

#include "hub/cache.hpp"
#include "hub/remote.hpp"

namespace ingot {

/// Puts `files` into the commit's snapshot, in order. A file appears there only once it is whole and checked.
void download(Remote& remote, const RepoCache& cache, const std::vector<RemoteFile>& files,
              const Monitor& monitor);

}  // namespace ingot
