#include "hub/model_source.hpp"

#include "checkpoint/gguf/gguf_checkpoint.hpp"
#include "hub/errors.hpp"
#include "hub/model_name.hpp"
#include "hub/pending_checkpoint.hpp"
#include "hub/snapshot.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// A mistyped path is nobody else's business.
void refuse_mistyped_path(const fs::path& path) {
  const fs::path parent = *path.begin();
  if (!fs::is_directory(parent)) return;
  fail(ErrorCode::not_found,
       "there is no folder {0}, though there is a folder {1}; if a model on the hub is meant, give it as "
       "hf.co/{0}",
       path.string(), parent.string());
}

}  // namespace

ModelSource::ModelSource(std::string_view model, const HubOptions& hub, const Monitor& monitor)
    : folder_(model) {
  with_file_errors("read", [&] {
    if (fs::exists(folder_)) return;
    const std::optional<ModelName> name = read_model_name(model, hub);
    if (!name) {
      fail(ErrorCode::not_found,
           "\"{}\" is neither a file, a folder, a hub id of the form owner/name, nor the name of a cached "
           "model{}",
           model, hint_at_cached(model, hub));
    }
    id_ = name->id;
    if (std::optional<fs::path> cached = cached_snapshot(*id_, hub, monitor)) {
      folder_ = std::move(*cached);
      return;
    }
    if (name->is_bare_id) refuse_mistyped_path(folder_);
    pending_ = std::make_shared<PendingSnapshot>(*id_, hub, monitor);
  });
}

bool ModelSource::is_gguf() const {
  return pending_ ? pending_->gguf().has_value() : gguf::find_model(folder_).has_value();
}

std::unique_ptr<Checkpoint> ModelSource::open() const {
  return pending_ ? open_pending_checkpoint(pending_) : open_checkpoint(folder_);
}

fs::path ModelSource::fetch() const {
  return pending_ ? pending_->finish() : folder_;
}

}  // namespace ingot
