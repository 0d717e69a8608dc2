#include "server/responses/history.hpp"

#include "base/fail.hpp"

namespace ingot::server {
namespace {

constexpr size_t max_recalled_bytes = size_t{32} << 20;  // As much as a request could have sent itself.

[[noreturn]] void refuse_unstored(const JsonField& id, std::string_view as, std::string code) {
  refuse_field(
      id,
      fmt::format("is '{:.80}', which was not found: the server keeps only recent responses, each for "
                  "its own key, user and cache_salt, and none with 'store' off; send {}",
                  id.string(), as),
      std::move(code));
}

}  // namespace

bool is_item_reference(const JsonField& item) {
  const JsonField type = item["type"];
  return type ? type.string() == "item_reference" : item["id"] && !item["role"];
}

ResponseHistory recall_history(const JsonField& body, const Caller& caller, ResponseStore& store) {
  ResponseHistory history;
  const auto find = [&](const JsonField& id) {
    const auto response = store.find(caller.credential, id.string());
    return response && response->caller.scope == caller.scope ? response : nullptr;
  };
  const auto count = [&](const StoredItems& items, const JsonField& id) {
    history.bytes += items.json().size();
    if (history.bytes <= max_recalled_bytes) return;
    id.refuse(fmt::format("makes the stored items of the request pass the limit of {}",
                          format_bytes(max_recalled_bytes)));
  };

  if (const JsonField id = body["previous_response_id"]) {
    const auto previous = find(id);
    if (!previous || previous->id != id.string())
      refuse_unstored(id, "the whole conversation", "previous_response_not_found");
    history.earlier = previous->conversation;
    for (const auto& items : history.earlier) count(*items, id);
  }
  const JsonField input = body["input"];
  if (!input.is_array()) return history;
  for (const JsonField& item : input.items()) {
    if (!is_item_reference(item)) continue;
    const JsonField id = item["id"];
    const auto owner = find(id);
    if (!owner || !owner->output.contains(id.string()))
      refuse_unstored(id, "the item itself and not an item_reference", "item_not_found");
    count(*(history.referenced[id.string()] = owner->output.at(id.string())), id);
  }
  return history;
}

}  // namespace ingot::server
