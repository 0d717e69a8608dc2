#include "base/message_json.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/json.hpp"

namespace ingot {
namespace {

/// Null unless the member is a string.
const std::string* find_string(const Json& object, std::string_view key) {
  const Json* member = find_member(object, key);
  return member == nullptr ? nullptr : member->get_ptr<const std::string*>();
}

Message::Part read_part(const Json& part, size_t message, std::vector<std::string>& image_urls) {
  if (part.is_string()) return part.get<std::string>();
  const std::string* type = find_string(part, "type");
  if (type == nullptr)
    fail(ErrorCode::invalid_argument, "each part of messages[{}].content must be an object with a 'type'",
         message);
  if (*type == "image_url" || *type == "image") {
    const Json* image = find_member(part, *type);
    const bool is_object = image != nullptr && image->is_object();
    const std::string* url = is_object ? find_string(*image, "url") : find_string(part, *type);
    const std::string* detail = is_object ? find_string(*image, "detail") : nullptr;
    image_urls.push_back(url == nullptr ? std::string() : *url);
    return ImagePart{.low_detail = detail != nullptr && *detail == "low"};
  }
  if (*type != "text" && *type != "refusal") {
    fail(ErrorCode::unsupported, "messages[{}].content has a part of type '{}', which is not supported",
         message, *type);
  }
  const std::string* text = find_string(part, *type);
  if (text == nullptr)
    fail(ErrorCode::invalid_argument, "a part of messages[{}].content lacks the string '{}'", message, *type);
  return *text;
}

/// Whether a `ToolCall` says all of it. The order counts, since some templates print a call as JSON.
bool is_plain_call(const Json& call) {
  const auto has_keys = [](const Json& object, std::initializer_list<std::string_view> keys) {
    const auto* members = object.get_ptr<const Json::object_t*>();
    const auto has_key = [](const auto& member, std::string_view key) { return member.first == key; };
    return members != nullptr &&
           std::equal(members->begin(), members->end(), keys.begin(), keys.end(), has_key);
  };
  if (!has_keys(call, {"id", "type", "function"})) return false;
  const std::string* type = find_string(call, "type");
  const Json& function = call.back();
  return call.front().is_string() && type != nullptr && *type == "function" &&
         has_keys(function, {"name", "arguments"}) && function.front().is_string() &&
         function.back().is_string();
}

/// Returns false if no field of `message` takes this member.
bool read_typed_member(const std::string& name, const Json& value, Message& message) {
  const std::string* text = value.get_ptr<const std::string*>();
  if (name == "reasoning_content" && text != nullptr && !text->empty()) {
    message.reasoning = *text;
  } else if (name == "tool_call_id" && text != nullptr) {
    message.tool_call_id = *text;
  } else if (name == "tool_calls" && value.is_array() &&
             std::all_of(value.begin(), value.end(), is_plain_call)) {
    for (const Json& call : value) {
      message.tool_calls.push_back({call.front().get<std::string>(), call.back().front().get<std::string>(),
                                    call.back().back().get<std::string>()});
    }
  } else {
    return name == "role" || name == "content";
  }
  return true;
}

}  // namespace

Message read_message(const Json& json, size_t index, std::vector<std::string>& image_urls) {
  const std::string* role = find_string(json, "role");
  if (role == nullptr)
    fail(ErrorCode::invalid_argument, "messages[{}] must be an object with a string 'role'", index);
  Message message{.role = *role};

  const Json* content = find_member(json, "content");
  if (content == nullptr) {
    if (*role != "assistant") fail(ErrorCode::invalid_argument, "messages[{}] has no 'content'", index);
  } else if (content->is_string()) {
    message.content = content->get<std::string>();
  } else if (content->is_array()) {
    Message::Parts parts;
    parts.reserve(content->size());
    for (const Json& part : *content) parts.push_back(read_part(part, index, image_urls));
    message.content = std::move(parts);
  } else if (!content->is_null()) {
    fail(ErrorCode::invalid_argument, "messages[{}].content must be a string or an array of parts", index);
  }

  std::map<std::string, const Json*> members;  // The last of each name counts.
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) members[name] = &value;
  for (const auto& [name, value] : members) {
    // Clients send back members that they have no value for, and templates only ask whether one is there.
    if (!value->is_null() && !read_typed_member(name, *value, message)) message.extra[name] = dump(*value);
  }
  return message;
}

void fill_images(Message& message, size_t index, const std::function<Image()>& next) {
  auto* parts = std::get_if<Message::Parts>(&message.content);
  for (size_t place = 0; parts != nullptr && place < parts->size(); ++place) {
    try {
      if (auto* part = std::get_if<ImagePart>(&(*parts)[place])) part->image = next();
    } catch (const Error& error) {
      fail(error.code(), "the image in messages[{}].content[{}]: {}", index, place, error.what());
    }
  }
}

}  // namespace ingot
