// A checkpoint in one GGUF file, or in the parts of one.
#include "checkpoint/gguf/gguf_checkpoint.hpp"

#include <algorithm>
#include <mutex>
#include <variant>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "checkpoint/gguf/config.hpp"
#include "checkpoint/gguf/names.hpp"
#include "checkpoint/gguf/source.hpp"
#include "checkpoint/gguf/tokenizer.hpp"

namespace ingot::gguf {
namespace {

namespace fs = std::filesystem;

/// The towers in the model's folder, or perhaps in the one above.
std::vector<fs::path> find_towers(const fs::path& file) {
  std::error_code unreadable;
  const fs::path folder = fs::absolute(file, unreadable).lexically_normal().parent_path();
  std::set<std::string> names = list_folder(folder.parent_path(), unreadable);
  // The folder's own name counts only for how it ends, and may be a hidden one.
  const std::string own = "in " + printable(folder.filename().string()) + "/";
  for (const std::string& name : list_folder(folder, unreadable)) names.insert(own + name);
  std::vector<fs::path> towers;
  for (const std::string& name : towers_among(names, own + file.filename().string()))
    towers.push_back(name.starts_with(own) ? file.parent_path() / name.substr(own.size())
                                           : folder.parent_path() / name);
  return towers;
}

class GgufCheckpoint final : public Checkpoint {
 public:
  explicit GgufCheckpoint(Files files)
      : files_(std::move(files)), part_(PartName::parse(files_.model.filename().string())) {}

  std::string name() const override { return files_.model.string(); }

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
    watch.add(files_.model);
    for (const fs::path& file : files_.towers) watch.add(file);
    for (int part = 2; part_ && part <= part_->count; ++part)
      watch.add(files_.model.parent_path() / part_->of(part));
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
      return tower_.emplace(open_tower(files_, model, config));
    } catch (const Error& obstacle) {
      if (!is_about_the_model(obstacle)) throw;
      return tower_.emplace(obstacle);
    }
  }

  Header read_parts() const {
    Header whole = files_.read_header(files_.model);
    const int count = whole.metadata.integer("split.count", 0, kMaxParts).value_or(1);
    if (count <= 1) return whole;
    if (!part_ || part_->count != count || whole.metadata.enabled("split.no")) {
      fail(ErrorCode::invalid_argument, "{} is one of {} parts: keep their names, and name the first, {}",
           name(), count, PartName{part_ ? part_->stem : "MODEL", 1, count}.of(1));
    }
    for (int number = 2; number <= count; ++number) {
      const fs::path file = files_.model.parent_path() / part_->of(number);
      Header part = files_.read_header(file);
      whole.tensors.merge(part.tensors);
      if (part.tensors.empty()) continue;
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} is in an earlier part too", file.string(),
           printable(part.tensors.begin()->first));
    }
    return whole;
  }

  Files files_;
  std::optional<PartName> part_;
  mutable std::mutex mutex_;
  mutable std::optional<Header> header_;                     // once it has been read
  mutable std::optional<std::variant<Error, Tower>> tower_;  // likewise
};

/// A GGUF file by any name but a tower's, in the folder or up to `depth` folders below it.
std::optional<fs::path> find_stray_file(const fs::path& folder, int depth) {
  std::error_code unreadable;
  for (const std::string& name : list_folder(folder, unreadable)) {
    fs::path path = folder / name;
    if (name.starts_with('.') || name.find("mmproj") != std::string::npos) continue;
    if (fs::is_regular_file(path, unreadable) && is_gguf(path)) return path;
    if (depth == 0 || !fs::is_directory(path, unreadable)) continue;
    if (std::optional<fs::path> file = find_stray_file(path, depth - 1)) return file;
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_model(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_directory(path, unreadable)) {
    // The name tells what was meant, where a download has left something else.
    const bool is_named_so = path.extension() == ".gguf" && fs::is_regular_file(path, unreadable);
    return is_named_so || is_gguf(path) ? std::optional(path) : std::nullopt;
  }
  const std::set<std::string> names = list_folder(path, unreadable);
  const auto is_safetensors = [](const std::string& name) {
    return !name.starts_with('.') && name.ends_with(".safetensors");
  };
  const std::vector<NamedModel> models = models_among(names);
  if (std::ranges::any_of(names, is_safetensors) || (models.empty() && names.contains("config.json")))
    return std::nullopt;
  if (models.empty()) {
    const std::optional<fs::path> file = find_stray_file(path, /*depth=*/1);
    if (!file) return std::nullopt;
    fail(ErrorCode::invalid_argument,
         "{} has no config.json, and no model named *.gguf: name the file itself, such as {}", path.string(),
         file->string());
  }
  if (models.size() > 1) {
    fail(ErrorCode::invalid_argument, "{} holds {} GGUF models: name one file, such as {}", path.string(),
         models.size(), (path / choose_model(models, "")->parts[0]).string());
  }
  return path / models[0].parts[0];
}

std::unique_ptr<Checkpoint> open_file(const fs::path& file) {
  return open_files({file, find_towers(file), [](const fs::path& path) { return read_header(path); }});
}

std::unique_ptr<Checkpoint> open_files(Files files) {
  return std::make_unique<GgufCheckpoint>(std::move(files));
}

}  // namespace ingot::gguf
