// A checkpoint in one GGUF file, or in the parts of one.
#include "checkpoint/gguf/gguf_checkpoint.hpp"

#include <charconv>
#include <mutex>
#include <variant>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "checkpoint/gguf/config.hpp"
#include "checkpoint/gguf/source.hpp"
#include "checkpoint/gguf/tokenizer.hpp"
#include "checkpoint/gguf/tower.hpp"

namespace ingot::gguf {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxParts = 1024;

/// A name such as "model-00002-of-00003.gguf".
struct PartName {
  std::string stem;
  int number = 0;  // from 1
  int count = 0;

  std::string of(int part) const { return fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count); }
};

std::optional<PartName> part_name_of(const std::string& name) {
  constexpr size_t kEndingBytes = std::string_view("-00001-of-00002.gguf").size();
  if (name.size() < kEndingBytes) return std::nullopt;
  const char* ending = name.data() + name.size() - kEndingBytes;
  PartName part{name.substr(0, name.size() - kEndingBytes)};
  std::from_chars(ending + 1, ending + 6, part.number);
  std::from_chars(ending + 10, ending + 15, part.count);
  return part.count <= kMaxParts && part.of(part.number) == name ? std::optional(part) : std::nullopt;
}

class GgufCheckpoint final : public Checkpoint {
 public:
  explicit GgufCheckpoint(fs::path file)
      : file_(std::move(file)), part_(part_name_of(file_.filename().string())) {}

  std::string name() const override { return file_.string(); }

  JsonField config() const override {
    const Tower* seeing = std::get_if<Tower>(&tower());
    return seeing != nullptr ? seeing->config : config_of(header(), name());
  }

  std::optional<JsonField> generation_config() const override {
    return generation_config_of(header(), name());
  }

  void check_tower() const override {
    if (const Error* obstacle = std::get_if<Error>(&tower())) throw Error(*obstacle);
  }

  JsonField image_processor() const override {
    check_tower();
    return std::get<Tower>(tower()).image_processor;
  }

  std::unique_ptr<WeightSource> weights() const override {
    Entries entries = restore_layout(header().tensors, config());
    if (const Tower* seeing = std::get_if<Tower>(&tower()))
      entries.insert(seeing->entries.begin(), seeing->entries.end());
    return make_source(name(), std::move(entries), header().tensors);
  }

  TokenizerSource tokenizer() const override { return {name(), tokenizer_json_of(header(), name())}; }
  SpecialTokens special_tokens() const override { return special_tokens_of(header()); }

  ChatSources chat_templates() const override {
    const auto source_of = [&](const std::string& key) -> std::optional<ChatSource> {
      const std::string text = header().metadata.text(key).value_or("");
      if (text.find_first_not_of(" \t\r\n") == std::string::npos) return std::nullopt;
      return ChatSource{fmt::format("{} of {}", key, name()), text};
    };
    const std::optional<ChatSource> main = source_of("tokenizer.chat_template");
    if (!main) fail(ErrorCode::not_found, "{} has no chat template in tokenizer.chat_template", name());
    return {*main, source_of("tokenizer.chat_template.tool_use")};
  }

  void add_files_to(CheckpointWatch& watch) const override {
    watch.add(file_);
    for (const fs::path& file : tower_files(file_)) watch.add(file);
    for (int part = 2; part_ && part <= part_->count; ++part)
      watch.add(file_.parent_path() / part_->of(part));
  }

 private:
  /// With the tensors of all parts.
  const Header& header() const {
    const std::scoped_lock lock(mutex_);
    if (!header_) header_ = read_parts();
    return *header_;
  }

  /// Or why there is none.
  const std::variant<Error, Tower>& tower() const {
    const Header& model = header();
    const std::scoped_lock lock(mutex_);
    if (tower_) return *tower_;
    const JsonField config = config_of(model, name());
    try {
      return tower_.emplace(open_tower(file_, model, config));
    } catch (const Error& obstacle) {
      return tower_.emplace(obstacle);
    }
  }

  Header read_parts() const {
    Header whole = read_header(file_);
    const int count = whole.metadata.integer("split.count", 0, kMaxParts).value_or(1);
    if (count <= 1) return whole;
    if (!part_ || part_->count != count || whole.metadata.enabled("split.no")) {
      fail(ErrorCode::invalid_argument, "{} is one of {} parts: keep their names, and name the first, {}",
           name(), count, PartName{part_ ? part_->stem : "MODEL", 1, count}.of(1));
    }
    for (int number = 2; number <= count; ++number) {
      const fs::path file = file_.parent_path() / part_->of(number);
      Header part = read_header(file);
      whole.tensors.merge(part.tensors);
      if (part.tensors.empty()) continue;
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} is in an earlier part too", file.string(),
           printable(part.tensors.begin()->first));
    }
    return whole;
  }

  fs::path file_;
  std::optional<PartName> part_;
  mutable std::mutex mutex_;
  mutable std::optional<Header> header_;                     // once it has been read
  mutable std::optional<std::variant<Error, Tower>> tower_;  // likewise
};

}  // namespace

std::optional<fs::path> find_model(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_directory(path, unreadable)) {
    // The name tells what was meant, where a download has left something else.
    const bool is_named_so = path.extension() == ".gguf" && fs::is_regular_file(path, unreadable);
    return is_named_so || is_gguf(path) ? std::optional(path) : std::nullopt;
  }
  std::vector<std::string> models;
  for (const std::string& name : list_folder(path, unreadable)) {
    if (name.starts_with('.')) continue;  // such as the twins that macOS leaves on other disks
    if (name.ends_with(".safetensors")) return std::nullopt;
    if (!name.ends_with(".gguf") || name.find("mmproj") != std::string::npos ||
        name.find("imatrix") != std::string::npos)
      continue;
    if (const std::optional<PartName> part = part_name_of(name); !part || part->number == 1)
      models.push_back(name);
  }
  if (models.size() > 1) {
    fail(ErrorCode::invalid_argument, "{} holds {} GGUF models: name one file, such as {}", path.string(),
         models.size(), (path / models[0]).string());
  }
  return models.empty() ? std::nullopt : std::optional(path / models[0]);
}

std::unique_ptr<Checkpoint> open_file(const fs::path& file) {
  return std::make_unique<GgufCheckpoint>(file);
}

}  // namespace ingot::gguf
