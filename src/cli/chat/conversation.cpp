#include "cli/chat/conversation.hpp"

#include <algorithm>
#include <array>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/message_json.hpp"
#include "cli/chat/private_file.hpp"
#include "cli/console.hpp"

namespace ingot::cli {
namespace {

constexpr int chat_version = 1;
constexpr size_t largest_chat_file = size_t{1} << 28;

bool is_system(const Json& message) {
  return has_role(message, "system") || has_role(message, "developer");
}

Json image_part(const Image& image) {
  const std::string& bytes = image.bytes();
  const char* type = bytes.starts_with("\x89PNG") ? "png" : bytes.starts_with("RIFF") ? "webp" : "jpeg";
  const std::string url = fmt::format("data:image/{};base64,{}", type, encode_base64(bytes));
  return {{"type", "image_url"}, {"image_url", {{"url", url}}}};
}

void check_members(const Json& root) {
  if (!root.is_object()) fail(ErrorCode::invalid_argument, "expected a saved chat, or an array of messages");
  if (const Json* version = find_member(root, "version"); version != nullptr && *version != chat_version) {
    if (!version->is_number()) fail(ErrorCode::invalid_argument, "'version' must be a number");
    fail(ErrorCode::unsupported, "the chat has version {:.40}, but this release of ingot reads version {}",
         dump(*version), chat_version);
  }
  for (const auto& [name, value] : root.items()) {
    if (name != "version" && name != "model" && name != "messages" && name != "settings")
      fail(ErrorCode::invalid_argument,
           "'{:.80}' is no part of a saved chat, which has version, model, messages and settings", name);
  }
}

void check_roles(const Json& messages) {
  constexpr std::array roles = {"system", "developer", "user", "assistant", "tool", "function"};
  for (size_t i = 0; i < messages.size(); ++i) {
    if (std::ranges::any_of(roles, [&](const char* role) { return has_role(messages[i], role); })) continue;
    fail(ErrorCode::invalid_argument,
         "messages[{}] has the role {:.40}, and not system, user, assistant or tool", i,
         dump(messages[i]["role"]));
  }
}

Conversation read_conversation(const Json& root) {
  Conversation conversation;
  const Json* messages = &root;
  if (!root.is_array()) {
    check_members(root);
    messages = find_member(root, "messages");
    if (const Json* model = find_member(root, "model"); model != nullptr && model->is_string())
      conversation.model = model->get<std::string>();
    if (const Json* settings = find_member(root, "settings"); settings != nullptr && !settings->is_null()) {
      if (!settings->is_object()) fail(ErrorCode::invalid_argument, "'settings' must be an object");
      for (const auto& [name, value] : settings->items()) conversation.settings.set(name, value);
    }
  }
  conversation.messages = messages == nullptr ? Json() : *messages;
  conversation.chat();  // It throws if a message is wrong.
  check_roles(conversation.messages);
  return conversation;
}

}  // namespace

bool has_role(const Json& message, std::string_view role) {
  const Json* found = find_member(message, "role");
  return found != nullptr && found->is_string() && found->get_ref<const std::string&>() == role;
}

std::string text_of(const Json& message) {
  std::vector<std::string> image_urls;
  const Message read = read_message(message, 0, image_urls);
  if (const auto* text = std::get_if<std::string>(&read.content)) return *text;
  std::string joined;
  for (const Message::Part& part : std::get<Message::Parts>(read.content)) {
    const auto* text = std::get_if<std::string>(&part);
    joined += (joined.empty() ? "" : " ") + (text == nullptr ? "[image]" : *text);
  }
  return joined;
}

Conversation Conversation::load(const std::filesystem::path& file) {
  std::string text = read_file(file, largest_chat_file + 1);
  if (text.size() > largest_chat_file)
    fail(ErrorCode::invalid_argument, "{} has more than {}", file.string(), format_bytes(largest_chat_file));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  const Json root = read_json(text, file.string(), {.values = size_t{1} << 22});
  try {
    return read_conversation(root);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", file.string(), error.what());
  }
}

void Conversation::save(const std::filesystem::path& file) const {
  // A line for each message, which suits both a reader and a diff.
  std::string lines;
  for (const Json& message : messages) lines += (lines.empty() ? "\n    " : ",\n    ") + dump(message);
  const std::string text = fmt::format(
      "{{\n  \"version\": {},\n  \"model\": {},\n  \"messages\": [{}\n  ],\n  \"settings\": {}\n}}\n",
      chat_version, quote(model), lines, dump(settings.json()));
  if (text.size() > largest_chat_file) {
    fail(ErrorCode::invalid_argument, "the chat has more than {}, and could not be loaded again",
         format_bytes(largest_chat_file));
  }
  replace_file(file, text);
}

void Conversation::resume_on(const Model& other, const std::string& name, const std::filesystem::path& file) {
  try {
    settings.check(other);
    count_tokens(other);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", file.string(), error.what());
  }
  if (!model.empty() && model != name) print_note(fmt::format("the chat was saved with {:.200}", model));
  model = name;
}

std::optional<int> Conversation::count_tokens(const Model& reader) const {
  if (turns().empty()) return 0;  // Some templates need a question.
  try {
    const Prompt prompt = chat();
    return static_cast<int>(reader.prepare({&prompt, 1}).prompt_tokens(0).size());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::context_length_exceeded) throw;
    return std::nullopt;
  }
}

std::optional<std::string> Conversation::system() const {
  if (messages.empty() || !is_system(messages.front())) return std::nullopt;
  return text_of(messages.front());
}

void Conversation::set_system(const std::optional<std::string>& text) {
  if (system()) messages.erase(messages.begin());
  if (text) messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *text}});
}

void Conversation::add_question(const std::string& text, const std::vector<Image>& images) {
  Json parts = Json::array();
  for (const Image& image : images) parts.push_back(image_part(image));
  if (!text.empty()) parts.push_back({{"type", "text"}, {"text", text}});
  messages.push_back({{"role", "user"}, {"content", images.empty() ? Json(text) : parts}});
}

void Conversation::add_reply(const Reply& reply) {
  Json message{{"role", "assistant"}, {"content", reply.text}};
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const ToolCall& call : reply.tool_calls) {
    const Json function{{"name", call.name}, {"arguments", call.arguments}};
    message["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", function}});
  }
  messages.push_back(std::move(message));
}

std::vector<size_t> Conversation::turns() const {
  std::vector<size_t> starts;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (has_role(messages[i], "user")) starts.push_back(i);
  }
  return starts;
}

void Conversation::truncate(size_t count) {
  messages.erase(messages.begin() + static_cast<ptrdiff_t>(count), messages.end());
}

void Conversation::drop_oldest_turns(size_t count) {
  const std::vector<size_t> starts = turns();
  const size_t first_kept = count < starts.size() ? starts[count] : messages.size();
  Json kept = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    if (i >= first_kept || is_system(messages[i])) kept.push_back(std::move(messages[i]));
  }
  messages = std::move(kept);
}

}  // namespace ingot::cli
