// Keeps responses in memory, for later requests to refer to.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/caller.hpp"

namespace ingot::server {

/// Items of a conversation. The responses that follow on them share them, so a conversation is held once.
class StoredItems {
 public:
  explicit StoredItems(std::string json) : json_(std::move(json)) { json_.shrink_to_fit(); }
  /// One or more JSON objects, with commas between.
  const std::string& json() const { return json_; }

 private:
  friend class ResponseStore;
  std::string json_;
  mutable size_t responses_ = 0;  // Those in the store that hold it. Guarded by the store's mutex.
};

using ItemList = std::vector<std::shared_ptr<const StoredItems>>;

struct StoredResponse {
  Caller caller;
  std::string id;
  std::string json;       // As the client got it.
  ItemList conversation;  // From the first input to this response's output.
  std::map<std::string, std::shared_ptr<const StoredItems>> output;  // By the id of each item.
};

/// When it is full, the credential that holds the most loses what it used longest ago, so that no caller can
/// empty it of the others' responses. Any thread may call it.
class ResponseStore {
 public:
  static constexpr size_t default_bytes = size_t{128} << 20;

  explicit ResponseStore(size_t max_bytes) : max_bytes_(max_bytes) {}

  bool is_on() const { return max_bytes_ > 0; }
  /// False if it alone passes the limit. Its items must be new, or from a response of the same caller.
  bool add(StoredResponse response);
  /// The response that has this id, or an output item with it. Null if the credential has none.
  std::shared_ptr<const StoredResponse> find(const std::string& credential, const std::string& id);
  /// Whether there was such a response.
  bool remove(const std::string& credential, const std::string& id);

 private:
  struct Shelf;
  using Ranking = std::multimap<size_t, Shelf*>;  // By the bytes that each holds.
  using Responses = std::list<std::shared_ptr<const StoredResponse>>;

  /// What one credential has.
  struct Shelf {
    Responses by_last_use;
    std::map<std::string, Responses::iterator> by_id;
    Ranking::iterator rank;
  };

  void resize(Shelf& shelf, size_t bytes);
  void drop(Shelf& shelf, Responses::iterator place);

  size_t max_bytes_;
  std::mutex mutex_;
  std::map<std::string, Shelf> shelves_;
  Ranking ranking_;
  size_t bytes_ = 0;
};

}  // namespace ingot::server
