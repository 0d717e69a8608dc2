// A checkpoint as Hugging Face lays it out: which file of the folder each part comes from.
#include "checkpoint/folder/folder_checkpoint.hpp"

#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/folder.hpp"
#include "base/json.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/safetensors/safetensors.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxTokenizerBytes = size_t{256} << 20;
constexpr size_t kMaxTemplateBytes = size_t{1} << 20;
constexpr size_t kMaxChatConfigBytes = size_t{64} << 20;

/// A dangling link counts, so that reading it reports the damage.
bool is_listed(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

/// The object under `key`, if there is such a file and it has one.
std::optional<JsonField> read_section(const fs::path& file, const std::string& key) {
  std::error_code unreadable;
  return fs::exists(file, unreadable) ? JsonField::read(file).object(key) : std::nullopt;
}

/// Empty if the file is missing.
JsonField read_chat_config(const fs::path& file) {
  return JsonField::parse(is_listed(file) ? read_checkpoint_file(file, kMaxChatConfigBytes) : "{}",
                          file.string());
}

/// An empty template would make every chat an empty prompt.
ChatSource checked_template(const fs::path& file, std::string text) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) {
    fail(ErrorCode::bad_checkpoint, "the chat template in {} is empty; copy in that of the original model",
         file.string());
  }
  return {file.string(), std::move(text)};
}

std::optional<ChatSource> read_template(const fs::path& file) {
  if (!is_listed(file)) return std::nullopt;
  return checked_template(file, read_checkpoint_file(file, kMaxTemplateBytes));
}

/// `templates` is the default one alone, a list of `{"name", "template"}`, or an object with each by name.
std::optional<ChatSource> select_template(const JsonField& templates, const std::string& name,
                                          const fs::path& file) {
  const auto source_of = [&](const JsonField& text) -> std::optional<ChatSource> {
    if (!text.is_string()) return std::nullopt;
    return checked_template(file, text.string());
  };
  if (templates.is_string()) return name == "default" ? source_of(templates) : std::nullopt;
  if (templates.is_object()) return source_of(templates[name]);
  if (!templates.is_array())
    fail(ErrorCode::bad_checkpoint, "{}: chat_template must be a string or a list", file.string());
  for (const JsonField& entry : templates.items()) {
    if (entry.is_object() && entry["name"].equals(quote(name))) return source_of(entry["template"]);
  }
  return std::nullopt;
}

/// A token is given as its text, or as an object with that as its `content`.
void add_special_tokens(const JsonField& config, SpecialTokens& tokens) {
  for (const std::string& key : config.keys()) {
    const JsonField entry = config[key];
    if (key == "extra_special_tokens" && entry.is_object()) add_special_tokens(entry, tokens);
    if (!key.ends_with("_token")) continue;
    const JsonField text = entry.is_object() ? entry["content"] : entry;
    if (text.is_string()) tokens[key] = text.string();
  }
}

class FolderCheckpoint final : public Checkpoint {
 public:
  FolderCheckpoint(fs::path folder, bool may_be_config)
      : folder_(std::move(folder)), may_be_config_(may_be_config) {}

  std::string name() const override { return folder_.string(); }

  JsonField config() const override {
    const std::scoped_lock lock(mutex_);
    if (!config_) config_ = JsonField::read(find_config());
    return *config_;
  }

  std::optional<JsonField> generation_config() const override {
    const fs::path file = folder_ / "generation_config.json";
    return is_listed(file) ? std::optional(JsonField::read(file)) : std::nullopt;
  }

  JsonField image_processor() const override {
    if (auto nested = read_section(folder_ / "processor_config.json", "image_processor"))
      return std::move(*nested);
    const fs::path file = folder_ / "preprocessor_config.json";
    if (std::error_code unreadable; !fs::exists(file, unreadable)) {
      fail(ErrorCode::not_found,
           "{} has no preprocessor_config.json, and no processor_config.json with an image_processor",
           name());
    }
    return JsonField::read(file);
  }

  std::unique_ptr<WeightSource> weights() const override {
    const StoredFormats formats(config());  // An unknown format is reported even if the weights are absent.
    return make_stored_source(name(), formats, read_safetensors_folder(folder_));
  }

  std::unique_ptr<WeightSource> draft_weights() const override {
    const fs::path file = folder_ / kMtpFileName;
    return is_listed(file)
               ? make_stored_source(file.string(), StoredFormats(config()), read_safetensors(file))
               : nullptr;
  }

  TokenizerSource tokenizer() const override {
    std::optional<JsonField> added = read_section(folder_ / "tokenizer_config.json", "added_tokens_decoder");
    const bool is_tekken = uses_tekken();
    const fs::path file = folder_ / (is_tekken ? kTekkenFileName : kTokenizerFileName);
    if (!is_listed(file)) explain_missing(kTokenizerFileName);
    return {file.string(), read_checkpoint_file(file, kMaxTokenizerBytes), std::move(added), is_tekken};
  }

  SpecialTokens special_tokens() const override {
    JsonField weaker = read_chat_config(folder_ / "tokenizer_config.json");
    JsonField stronger = read_chat_config(folder_ / "special_tokens_map.json");
    // transformers lets the map win only over configs of the older kind, which list no added tokens.
    if (weaker.contains("added_tokens_decoder")) std::swap(weaker, stronger);
    SpecialTokens tokens;
    if (uses_tekken()) tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    add_special_tokens(weaker, tokens);
    add_special_tokens(stronger, tokens);
    return tokens;
  }

  ChatSources chat_templates() const override {
    std::optional<ChatSource> main = read_template(folder_ / "chat_template.jinja");
    std::optional<ChatSource> tool_use = read_template(folder_ / kTemplateFolder / "tool_use.jinja");
    if (main) return {std::move(*main), std::move(tool_use)};
    for (const fs::path& file : {folder_ / "chat_template.json", folder_ / "tokenizer_config.json"}) {
      const JsonField templates = read_chat_config(file)["chat_template"];
      if (!templates) continue;
      main = select_template(templates, "default", file);
      if (!main) break;
      return {std::move(*main), tool_use ? tool_use : select_template(templates, "tool_use", file)};
    }
    if (is_listed(folder_ / kAdapterFileName)) fail(ErrorCode::unsupported, "{} {}", name(), kIsAnAdapter);
    fail(ErrorCode::not_found,
         "{} has no chat template in chat_template.jinja, chat_template.json or tokenizer_config.json",
         name());
  }

  std::optional<JsonField> settings(const std::string& name) const override {
    const fs::path file = folder_ / name;
    if (!is_listed(file)) return std::nullopt;
    if (name != kModulesFileName) return JsonField::read(file);
    const std::string list = read_checkpoint_file(file, kMaxTemplateBytes);
    read_json(list, file.string(), {}, ErrorCode::bad_checkpoint);  // so that a fault has its true place
    return JsonField::parse(fmt::format(R"({{"modules": {}}})", list), file.string());
  }

  void add_files_to(CheckpointWatch& watch) const override {
    for (const char* file : kSentenceFiles) watch.add(folder_ / file);
    for (const char* file : kTextFiles) watch.add(folder_ / file);
    watch.add(folder_ / kTekkenFileName);
    watch.add(folder_ / kIndexFileName);
    watch.add(folder_ / kMtpFileName);
    for (const fs::path& file : possible_weight_files(folder_)) watch.add(file);
    std::error_code absent;
    for (const std::string& file : list_folder(folder_ / kTemplateFolder, absent))
      watch.add(folder_ / kTemplateFolder / file);
  }

 private:
  bool uses_tekken() const {
    return !is_listed(folder_ / kTokenizerFileName) && is_listed(folder_ / kTekkenFileName);
  }

  /// Throws if the folder's other files show why it lacks this one.
  void explain_missing(std::string_view missing) const {
    if (is_listed(folder_ / kAdapterFileName)) fail(ErrorCode::unsupported, "{} {}", name(), kIsAnAdapter);
    if (is_listed(folder_ / kTokenizerFileName) || uses_tekken()) return;
    for (const char* other : {"vocab.json", "tokenizer.model"}) {
      if (!is_listed(folder_ / other)) continue;
      fail(ErrorCode::not_found,
           "{} has a tokenizer's {}, but no tokenizer.json, which is the form that ingot reads; write one "
           "with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER){}",
           name(), other,
           missing == kConfigFileName ? "; a model also needs its config.json and weights" : "");
    }
  }

  fs::path find_config() const {
    std::error_code unreadable;
    const fs::file_status status = fs::status(folder_, unreadable);
    if (fs::is_directory(status)) {
      if (!is_listed(folder_ / kConfigFileName)) explain_missing(kConfigFileName);
      return folder_ / kConfigFileName;
    }
    if (may_be_config_) return folder_;
    if (fs::exists(status))
      fail(ErrorCode::invalid_argument,
           "{} is a file, but a model is a folder with a config.json, or a GGUF file", name());
    return folder_ / kConfigFileName;
  }

  fs::path folder_;
  bool may_be_config_;
  mutable std::mutex mutex_;
  mutable std::optional<JsonField> config_;  // once it has been read
};

}  // namespace

std::unique_ptr<Checkpoint> open_folder(const fs::path& path, bool may_be_config) {
  return std::make_unique<FolderCheckpoint>(path, may_be_config);
}

}  // namespace ingot
