#include "server/chat_input.hpp"

#include <strings.h>

#include <cstring>

#include "base/json.hpp"
#include "server/base64.hpp"

namespace ingot::server {
namespace {

bool has_scheme(const std::string& url, const char* scheme) {
  return strncasecmp(url.c_str(), scheme, std::strlen(scheme)) == 0;
}

/// The member that `Field` reads, or null.
Json* find(Json& object, std::string_view key) {
  if (!object.is_object()) return nullptr;
  Json* found = nullptr;
  for (auto& [name, value] : object.get_ref<Json::object_t&>()) {
    if (name == key) found = &value;
  }
  return found;
}

std::string inline_images(std::string_view json, const std::vector<std::string>& files) {
  const std::shared_ptr<Json> request = parse_json(json);
  size_t next = 0;
  for (Json& message : *find(*request, "messages")) {
    Json* content = find(message, "content");
    if (content == nullptr || !content->is_array()) continue;
    for (Json& part : *content) {
      const Json* type = find(part, "type");
      if (type == nullptr || *type != "image_url") continue;
      Json* url = find(part, "image_url");
      if (url->is_object()) url = find(*url, "url");
      // The format is known by the content.
      if (!has_scheme(url->get_ref<std::string&>(), "data:"))
        *url = "data:image/*;base64," + encode_base64(files.at(next++));
    }
  }
  return dump(*request);
}

}  // namespace

void ChatInput::note_image(const Field& url) {
  has_images = true;
  if (has_scheme(url.string(), "data:")) return;
  if (!has_scheme(url.string(), "http://") && !has_scheme(url.string(), "https://"))
    url.refuse("must be a data URI or an HTTP URL: the server reads no local file", "invalid_image_url");
  image_urls.push_back(url.string());
}

bool is_low_detail(const Field& detail) {
  return detail && detail.one_of({"auto", "high", "original", "low"}) == "low";
}

Chat ChatInput::make_chat(const std::vector<std::string>& files) const {
  Chat chat = files.empty() ? Chat::from_json(json) : Chat::from_json(inline_images(json, files));
  if (!reasoning_effort.empty()) chat.set_reasoning_effort(reasoning_effort);
  if (!verbosity.empty()) chat.set_variable("verbosity", quote(verbosity));
  if (!add_generation_prompt) chat.set_variable("add_generation_prompt", "false");
  if (continue_final_message) chat.set_variable("continue_final_message", "true");
  return chat;
}

}  // namespace ingot::server
