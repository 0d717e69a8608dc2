#include "server/request/unread_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "server/http/log.hpp"
#include "server/request/foreign_fields.hpp"
#include "server/request/near_miss.hpp"

namespace ingot::server {
namespace {

constexpr size_t max_header_bytes = 1024;  // nginx has 4 KiB for all of a response's headers.
constexpr size_t max_logged_names = 1000;

/// The key "a b" of "messages[2]" becomes "messages[].a%20b".
std::string printable_name(const JsonField& object, std::string_view key) {
  constexpr size_t max_key_bytes = 64;
  std::string name = object.name_without_indices();
  if (!name.empty()) name += '.';
  for (const char letter : key.substr(0, max_key_bytes)) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || letter == '_' || letter == '-';
    name += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return name.empty() ? R"("")" : name;
}

/// The first few distinct names.
struct Listing {
  std::vector<std::string> names;
  std::string header;
  bool is_full = false;

  void add(std::string name) {
    if (is_full || std::ranges::count(names, name) > 0) return;
    is_full = header.size() + name.size() > max_header_bytes;
    header.append(header.empty() ? "" : ", ").append(is_full ? "..." : name);
    if (!is_full) names.push_back(std::move(name));
  }
};

/// The fields that an unknown member of `object` might have been meant for, and that could change the reply.
NearMisses candidates(const JsonField& object, const std::vector<std::string>& known) {
  NearMisses names;
  // Programs keep notes of their own on messages, such as `context` beside `content`.
  const bool is_in_list = object.name().find('[') != std::string::npos;
  for (const std::string& name : known) {
    if (name != "model" && (!is_in_list || !object[name])) names.add(name);
  }
  if (!object.name().empty()) return names;
  for (const auto& [name, neutral] : unimplemented_fields()) names.add(name);
  return names;
}

/// Whether `key` is a field of some API. Refuses it if it asks for anything.
bool check_foreign(std::string_view key, const JsonField& member) {
  const auto found = unimplemented_fields().find(key);
  if (found == unimplemented_fields().end()) return harmless_fields().contains(key);
  member.allow_only(found->second);
  return true;
}

}  // namespace

HttpHeaders UnreadFields::review(const JsonField& body) {
  Listing ignored;
  for (const std::string& name : body.ignored()) ignored.add(name);
  body.for_each_object_with_unread([&](const JsonField& object) {
    const std::vector<std::string> known = object.known_keys();
    const NearMisses near_misses = candidates(object, known);
    object.for_each_member([&](const std::string& key, const JsonField& member) {
      if (!member || std::ranges::binary_search(known, key)) return;
      if (object.name().empty() && check_foreign(key, member)) return;
      if (const std::string_view meant = near_misses.find(key); !meant.empty())
        refuse_field(member, fmt::format("is not a known field; did you mean '{}'?", meant),
                     "unknown_parameter");
      if (!ignored.is_full) ignored.add(printable_name(object, key));
    });
  });
  if (ignored.header.empty()) return {};
  for (const std::string& name : ignored.names) log_once(name);
  return {{std::string(ignored_fields_header), ignored.header}};
}

void UnreadFields::log_once(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (logged_.size() == max_logged_names || !logged_.insert(name).second) return;
  log_warning(fmt::format("ignoring the field '{}', in this request and in later ones", name));
  if (logged_.size() == max_logged_names)
    log_warning(fmt::format("further fields are named only in the header {}", ignored_fields_header));
}

}  // namespace ingot::server
