#include "server/caller.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <vector>

#include "server/access.hpp"
#include "server/digest.hpp"
#include "server/request/api_error.hpp"
#include "server/request/unread_fields.hpp"

namespace ingot::server {
namespace {

/// For what can be given in several places: the place does not count, but every distinct value does.
std::string digest_of_distinct(const std::vector<std::string>& values) {
  std::string digests;
  for (auto value = values.begin(); value != values.end(); ++value) {
    if (!value->empty() && std::find(values.begin(), value, *value) == value) digests += sha256(*value);
  }
  return sha256(digests);
}

/// The members of an object but those that name a conversation, if that leaves anything to know a user by.
std::string lasting_members(const JsonField& id) {
  std::map<std::string, std::string> members;
  id.for_each_member([&](const std::string& key, const JsonField& value) {
    const bool passes = key.ends_with("session_id") || key == "conversation_id" || key == "thread_id";
    if (!passes && value && !value.equals(R"("")")) members[key] = value.json();
  });
  if (members.empty()) return id.json();
  std::string text;
  for (const auto& [key, value] : members)
    text += fmt::format("{}{}:{}", text.empty() ? '{' : ',', quote(key), value);
  return text + '}';
}

/// Claude Code puts its conversation in the user's id, and gateways copy that to `user`. It is either
/// "user_DEVICE_account_ACCOUNT_session_SESSION", or JSON with "device_id", "account_uuid" and "session_id".
std::string end_user(const JsonField& field) {
  if (!field) return {};
  if (!field.is_string()) return field.is_object() ? lasting_members(field) : field.json();
  const std::string& id = field.string();
  if (id.starts_with("user_")) return id.substr(0, id.find("_session_", id.find("_account_")));
  if (!id.starts_with('{')) return id;
  try {
    return lasting_members(parse_body(id));
  } catch (const Refusal&) {
    return id;
  }
}

/// Anthropic's `metadata` has only `user_id`, so a near miss of that is refused like any other. In OpenAI's
/// the client chooses the names: there a near miss names the user too, or else all such users would share a
/// cache.
std::string user_in_metadata(const HttpRequest& request, const JsonField& metadata) {
  if (!metadata.is_object()) return {};
  std::string user = end_user(metadata["user_id"]);
  if (request.path.starts_with("/v1/messages")) return user;
  NearMisses names;
  names.add("user_id");
  metadata.free_form().for_each_member([&](const std::string& key, const JsonField& value) {
    if (user.empty() && !names.find(key).empty()) user = end_user(value);
  });
  return user;
}

}  // namespace

std::string credential_of(const HttpRequest& request) {
  const std::string_view token = bearer_token(request);
  return digest_of_distinct({std::string(token.empty() ? request.header("authorization") : token),
                             std::string(request.header("x-api-key"))});
}

Caller identify_caller(const HttpRequest& request, const JsonField& body) {
  const std::string user = digest_of_distinct({end_user(body["user"]), end_user(body["safety_identifier"]),
                                               user_in_metadata(request, body["metadata"]),
                                               std::string(request.header("anthropic-user-profile-id"))});
  const std::string credential = credential_of(request);
  // The first two have a fixed length, so no two triples read alike.
  return {credential, sha256(credential + user + body["cache_salt"].string_or(""))};
}

}  // namespace ingot::server
