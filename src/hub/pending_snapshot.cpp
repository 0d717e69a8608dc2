#include "hub/pending_snapshot.hpp"

#include <algorithm>

#include "base/encodings.hpp"
#include "checkpoint/folder/files.hpp"
#include "hub/damage.hpp"
#include "hub/download.hpp"
#include "hub/errors.hpp"
#include "hub/remote_bytes.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<Remote> connect_to(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  if (hub.offline) {
    fail(ErrorCode::not_found, "offline mode is on (HF_HUB_OFFLINE), and {} holds no whole copy",
         hub.cache.string());
  }
  return std::make_shared<Remote>(id, hub, monitor);
}

/// The small file `name`, if `folder` lacks it. One that no load would read is refused before it is fetched.
std::optional<RemoteFile> find_small_file(Remote& remote, const fs::path& folder, const std::string& name,
                                          const Monitor& monitor) {
  constexpr int64_t kMaxSmallFileBytes = int64_t{256} << 20;  // a tokenizer's limit, which is the highest
  std::optional<RemoteFile> file = needs_download(remote, folder, name, monitor);
  if (file && file->bytes > kMaxSmallFileBytes)
    fail(ErrorCode::bad_checkpoint, "{} is over the limit of {}", name, format_bytes(kMaxSmallFileBytes));
  return file;
}

}  // namespace

PendingSnapshot::PendingSnapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor)
    : id_(id), monitor_(monitor), cache_(hub.cache, id.repo) {
  downloading(id_, [&] {
    remote_ = connect_to(id, hub, monitor);
    folder_ = cache_.snapshot(remote_->commit());
    choose_files();
  });
}

void PendingSnapshot::choose_gguf() {
  const GgufFiles& files = gguf_.emplace(choose_gguf_files(names(), id_, monitor_));
  weights_.insert(files.parts.begin(), files.parts.end());
  if (!files.tower.empty()) weights_.insert(files.tower);
}

void PendingSnapshot::choose_files() {
  if (!id_.quantization.empty()) return choose_gguf();
  if (names().contains(kIndexFileName)) {
    // Without the index, there is no total to report progress against.
    if (const auto index = find_small_file(*remote_, folder_, kIndexFileName, monitor_))
      download(*remote_, cache_, {*index}, {.cancel = monitor_.cancel, .on_notice = monitor_.on_notice});
  }
  weights_ = choose_weights(names(), folder_);
  if (weights_.empty()) {
    if (names().contains(kAdapterFileName)) fail(ErrorCode::unsupported, "it {}", kIsAnAdapter);
    if (!gguf::models_among(names()).empty()) return choose_gguf();
    fail(ErrorCode::unsupported, "it has no {}, {} or GGUF file; other weight formats are not supported",
         kSingleFileName, kIndexFileName);
  }
  if (!names().contains(kConfigFileName)) fail(ErrorCode::bad_checkpoint, "it has no config.json");
  for (const std::string& name : weights_) {
    if (names().contains(name)) continue;
    fail(ErrorCode::bad_checkpoint, "{} names {}, which the model does not have", kIndexFileName,
         printable(name));
  }
  has_draft_file_ = names().contains(kMtpFileName);
  unchecked_ = choose_text_files(names());
}

void PendingSnapshot::fetch(const std::set<std::string>& wanted) {
  downloading(id_, [&] { download(*remote_, cache_, missing_small_files(wanted), monitor_); });
  for (const std::string& name : wanted) unchecked_.erase(name);
}

std::shared_ptr<const ByteSource> PendingSnapshot::open(const std::string& name) {
  const std::vector<RemoteFile>& missing = missing_weights();
  const auto file = std::ranges::find(missing, name, &RemoteFile::name);
  if (file == missing.end()) return std::make_shared<const File>(folder_ / name, File::Mode::read);
  return open_remote_bytes(remote_, *file);
}

const Tensors& PendingSnapshot::tensors() {
  if (tensors_) return *tensors_;
  int64_t opened = 0;
  const auto open_shard = [&](const std::string& name) {
    report(monitor_, {Progress::Stage::download, opened++ * kReadAheadBytes,
                      std::ssize(weights_) * kReadAheadBytes, "the tensors' headers"});
    return open(name);
  };
  return tensors_.emplace(read_shards(id_.to_string(), weights_, open_shard));
}

int64_t PendingSnapshot::bytes_to_download() {
  return ingot::bytes_to_download(cache_, missing_weights());
}

void PendingSnapshot::check_space() {
  ingot::check_space(cache_, missing_weights());
}

fs::path PendingSnapshot::finish() {
  const std::vector<RemoteFile>& weights = missing_weights();
  downloading(id_, [&] {
    // The weights come last, so that whole weights mean a whole model.
    std::vector<RemoteFile> files = missing_small_files(unchecked_);
    files.insert(files.end(), weights.begin(), weights.end());
    std::ranges::stable_partition(files, gguf::is_tower_name, &RemoteFile::name);
    download(*remote_, cache_, files, monitor_);
    if (!gguf_) mark_absent_files();
    cache_.write_ref(id_.revision, remote_->commit(), monitor_.cancel);
  });
  return gguf_ ? folder_ / gguf_->parts[0] : folder_;
}

std::vector<RemoteFile> PendingSnapshot::missing_small_files(const std::set<std::string>& wanted) {
  std::vector<RemoteFile> missing;
  for (const std::string& name : unchecked_) {
    if (!wanted.contains(name)) continue;
    if (auto file = find_small_file(*remote_, folder_, name, monitor_)) missing.push_back(std::move(*file));
  }
  return missing;
}

const std::vector<RemoteFile>& PendingSnapshot::missing_weights() {
  if (missing_weights_) return *missing_weights_;
  std::vector<RemoteFile> missing;
  std::vector<std::string> wanted(weights_.begin(), weights_.end());
  // It comes first, as a model that lacks it looks whole. An index may name it too.
  if (has_draft_file_ && !weights_.contains(kMtpFileName)) wanted.insert(wanted.begin(), kMtpFileName);
  downloading(id_, [&] {
    for (const std::string& name : wanted) {
      RemoteFile file = remote_->describe(name);
      const std::optional<int64_t> bytes = size_on_disk(folder_ / name);
      if (bytes == file.bytes && !looks_cut(folder_ / name)) continue;
      if (bytes) notify(monitor_, "the cached {} is damaged, so it is fetched again", printable(name));
      missing.push_back(std::move(file));
    }
  });
  return missing_weights_.emplace(std::move(missing));
}

void PendingSnapshot::mark_absent_files() const {
  for (const char* name : kTextFiles) {
    if (!names().contains(name)) cache_.mark_absent(remote_->commit(), name);
  }
  for (const std::string& name : shards_passed_over(folder_)) cache_.mark_absent(remote_->commit(), name);
}

}  // namespace ingot
