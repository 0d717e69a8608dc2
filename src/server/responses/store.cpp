#include "server/responses/store.hpp"

namespace ingot::server {
namespace {

constexpr size_t record_bytes = 512;  // Covers the nodes, ids and digests that go with a response or an item.

size_t bytes_of(const StoredItems& items) {
  return record_bytes + items.json().capacity();
}

/// Without the items, which it may share.
size_t bytes_of(const StoredResponse& response) {
  return 2 * record_bytes + response.json.capacity() +
         response.conversation.capacity() * sizeof(ItemList::value_type);
}

}  // namespace

bool ResponseStore::add(StoredResponse response) {
  response.json.shrink_to_fit();
  response.conversation.shrink_to_fit();
  size_t alone = bytes_of(response);
  for (const auto& items : response.conversation) alone += bytes_of(*items);
  if (alone > max_bytes_) return false;

  // The nodes are made first, so that a failed allocation leaves the store as it was.
  Responses node{std::make_shared<const StoredResponse>(std::move(response))};
  const StoredResponse& added = *node.front();
  std::map<std::string, Responses::iterator> ids{{added.id, node.begin()}};
  for (const auto& [id, item] : added.output) ids.emplace(id, node.begin());
  Ranking rank{{0, nullptr}};

  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[added.caller.credential];
  if (shelf.by_last_use.empty()) {
    shelf.rank = ranking_.insert(rank.extract(rank.begin()));
    shelf.rank->second = &shelf;
  }
  shelf.by_last_use.splice(shelf.by_last_use.end(), node);
  shelf.by_id.merge(ids);
  size_t bytes = shelf.rank->first + bytes_of(added);
  for (const auto& items : added.conversation) bytes += items->responses_++ == 0 ? bytes_of(*items) : 0;
  resize(shelf, bytes);
  while (bytes_ > max_bytes_) {
    Shelf& largest = *ranking_.rbegin()->second;
    drop(largest, largest.by_last_use.begin());
  }
  return true;
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const std::string& credential,
                                                          const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto owner = shelves_.find(credential);
  if (owner == shelves_.end()) return nullptr;
  Shelf& shelf = owner->second;
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return nullptr;
  shelf.by_last_use.splice(shelf.by_last_use.end(), shelf.by_last_use, found->second);
  return *found->second;
}

bool ResponseStore::remove(const std::string& credential, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto owner = shelves_.find(credential);
  if (owner == shelves_.end()) return false;
  const auto found = owner->second.by_id.find(id);
  if (found == owner->second.by_id.end() || (*found->second)->id != id) return false;
  drop(owner->second, found->second);
  return true;
}

void ResponseStore::resize(Shelf& shelf, size_t bytes) {
  auto rank = ranking_.extract(shelf.rank);
  bytes_ = bytes_ - rank.key() + bytes;
  rank.key() = bytes;
  shelf.rank = ranking_.insert(std::move(rank));
}

void ResponseStore::drop(Shelf& shelf, Responses::iterator place) {
  const std::shared_ptr<const StoredResponse> response = std::move(*place);
  shelf.by_last_use.erase(place);
  shelf.by_id.erase(response->id);
  for (const auto& [id, item] : response->output) shelf.by_id.erase(id);
  size_t bytes = shelf.rank->first - bytes_of(*response);
  for (const auto& items : response->conversation) bytes -= --items->responses_ == 0 ? bytes_of(*items) : 0;
  resize(shelf, bytes);
  if (!shelf.by_last_use.empty()) return;
  ranking_.erase(shelf.rank);
  shelves_.erase(response->caller.credential);
}

}  // namespace ingot::server
