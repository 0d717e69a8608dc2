#include "hub/pending_checkpoint.hpp"

#include "base/fail.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/folder/folder_checkpoint.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/gguf/gguf_checkpoint.hpp"
#include "checkpoint/safetensors/safetensors.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

class PendingCheckpoint final : public Checkpoint {
 public:
  explicit PendingCheckpoint(std::shared_ptr<PendingSnapshot> snapshot)
      : snapshot_(std::move(snapshot)), folder_(open_folder(snapshot_->folder(), /*may_be_config=*/false)) {}

  std::string name() const override { return snapshot_->id().to_string(); }

  JsonField config() const override {
    snapshot_->fetch({kConfigFileName});
    return folder_->config();
  }

  std::optional<JsonField> generation_config() const override { return with_settings().generation_config(); }
  JsonField image_processor() const override { return with_settings().image_processor(); }

  std::unique_ptr<WeightSource> weights() const override {
    const StoredFormats formats(config());
    const Tensors& tensors = snapshot_->tensors();
    // A model takes a processor's settings that cannot be read for a reason to do without its tower. A
    // failure of the network must not pass for that, so it has to come here.
    with_settings();
    return make_stored_source(name(), formats, tensors);
  }

  std::unique_ptr<WeightSource> draft_weights() const override {
    if (!snapshot_->has_draft_file()) return nullptr;
    return make_stored_source(name(), StoredFormats(config()),
                              read_safetensors(snapshot_->open(kMtpFileName)));
  }

  TokenizerSource tokenizer() const override {
    const std::set<std::string>& names = snapshot_->names();
    if (!names.contains(kTokenizerFileName) && !names.contains(kTekkenFileName)) {
      fail(ErrorCode::not_found, "{} has no {} or {}, which are the forms of a tokenizer that ingot reads",
           name(), kTokenizerFileName, kTekkenFileName);
    }
    return with_text().tokenizer();
  }

  SpecialTokens special_tokens() const override { return with_text().special_tokens(); }
  ChatSources chat_templates() const override { return with_text().chat_templates(); }

  std::optional<JsonField> settings(const std::string& file) const override {
    snapshot_->fetch({file});
    return folder_->settings(file);
  }

  /// A commit does not change.
  void add_files_to(CheckpointWatch& /*watch*/) const override {}

 private:
  const Checkpoint& with_settings() const {
    snapshot_->fetch({"generation_config.json", "preprocessor_config.json", "processor_config.json"});
    return *folder_;
  }

  const Checkpoint& with_text() const {
    snapshot_->fetch(snapshot_->names());
    return *folder_;
  }

  std::shared_ptr<PendingSnapshot> snapshot_;
  std::unique_ptr<Checkpoint> folder_;
};

std::unique_ptr<Checkpoint> open_pending_gguf(const std::shared_ptr<PendingSnapshot>& snapshot,
                                              const GgufFiles& names) {
  // These paths are only for messages.
  const std::filesystem::path root = snapshot->id().repo;
  gguf::Files files{.model = root / names.parts[0], .read_header = [=](const std::filesystem::path& path) {
                      return gguf::read_header(snapshot->open(path.lexically_relative(root).string()));
                    }};
  if (!names.tower.empty()) files.towers.push_back(root / names.tower);
  return gguf::open_files(std::move(files));
}

}  // namespace

std::unique_ptr<Checkpoint> open_pending_checkpoint(std::shared_ptr<PendingSnapshot> snapshot) {
  if (const std::optional<GgufFiles>& names = snapshot->gguf()) return open_pending_gguf(snapshot, *names);
  return std::make_unique<PendingCheckpoint>(std::move(snapshot));
}

}  // namespace ingot
