#include "text/chat/files.hpp"

#include "base/files.hpp"
#include "text/chat/json.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using jinja::Dict;
using jinja::Value;

// A config may list a few hundred thousand added tokens.
constexpr size_t max_config_bytes = size_t{64} << 20;
constexpr size_t max_config_values = 4 * max_request_values;

/// A dangling link counts, so that reading it reports the damage.
bool is_present(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

/// An empty dict if the file is missing.
Value read_object(const fs::path& file) {
  if (!is_present(file)) return Dict();
  const std::string json = read_checkpoint_file(file, max_config_bytes);
  try {
    Value object = parse_json_value(json, file.string(), max_config_values);
    if (!object.is_dict()) jinja::refuse("{}: expected a JSON object", file.string());
    return object;
  } catch (const Error& error) {
    throw Error(ErrorCode::bad_checkpoint, error.what());
  }
}

/// `templates` is one template, a list of `{"name", "template"}`, or a dict from names to templates.
Value select_template(const Value& templates, std::string_view name, const fs::path& file) {
  if (templates.is_text()) return name == "default" ? templates : Value();
  if (templates.is_dict()) return templates.dict().get(name);
  if (!templates.is_list())
    fail(ErrorCode::bad_checkpoint, "{}: chat_template must be a string or a list", file.string());
  for (const Value& entry : templates.list()) {
    if (entry.is_dict() && equal(entry.dict().get("name"), jinja::make_text(name)))
      return entry.dict().get("template");
  }
  return {};
}

void add_tokens(Dict& tokens, const Dict& config) {
  for (const auto& [name, token] : config) {
    if (name.text().view() == "extra_special_tokens" && token.is_dict()) add_tokens(tokens, token.dict());
    const Value& text = token.is_dict() ? token.dict().get("content") : token;
    if (name.text().view().ends_with("_token") && text.is_text()) {
      tokens.set(name, jinja::Text::trusted(text.text().view()));
    }
  }
}

}  // namespace

std::optional<ChatSource> read_chat_source(const fs::path& folder, std::string_view name) {
  const fs::path main = folder / "chat_template.jinja";
  const fs::path own =
      name == "default" ? main : folder / "additional_chat_templates" / fmt::format("{}.jinja", name);
  if (is_present(own)) return ChatSource{own, read_checkpoint_file(own, jinja::max_source_bytes)};
  if (is_present(main)) return std::nullopt;
  for (const fs::path& file : {folder / "chat_template.json", folder / "tokenizer_config.json"}) {
    const Value templates = read_object(file).dict().get("chat_template");
    if (templates.is_absent()) continue;
    const Value source = select_template(templates, name, file);
    if (source.is_text()) return ChatSource{file, std::string(source.text().view())};
    break;
  }
  return std::nullopt;
}

Dict read_special_tokens(const fs::path& folder) {
  Value weaker = read_object(folder / "tokenizer_config.json");
  Value stronger = read_object(folder / "special_tokens_map.json");
  // transformers lets the map win only over configs of the older kind, which list no added tokens.
  if (!weaker.dict().get("added_tokens_decoder").is_undefined()) std::swap(weaker, stronger);
  Dict tokens;
  add_tokens(tokens, weaker.dict());
  add_tokens(tokens, stronger.dict());
  return tokens;
}

}  // namespace ingot
