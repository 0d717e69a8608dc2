// The store in which huggingface_hub keeps large files once for all models of a cache:
//
//     blobs/.huggingface-shared-blobs   holds the version of this layout
//     blobs/XX/HASH                     contents, to which a model's blobs/ETAG links; XX starts the hash
//     blobs/XX/HASH.refs                those links, one a line; a link is listed before it is made
//     blobs/XX/HASH.lock                held with flock while a link is made, or the contents are removed
//
// ingot reads from it through the links and removes from it, but adds nothing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "ingot/progress.hpp"

namespace ingot {

/// The place that `link` names, with the links among its folders followed, but not one in the place itself.
/// Empty if `link` is none.
std::filesystem::path next_hop(const std::filesystem::path& link);

/// Whether `file` is the contents of an entry, in a store whose layout is known. Both paths are canonical.
bool is_shared_blob(const std::filesystem::path& cache, const std::filesystem::path& file);

/// Removes such an entry if none of the links that it lists is left, and returns its size. Nothing if it
/// stays. One whose list cannot be read stays too, and `monitor` is told.
std::optional<int64_t> sweep_shared_blob(const std::filesystem::path& cache,
                                         const std::filesystem::path& blob, const Monitor& monitor);

}  // namespace ingot
