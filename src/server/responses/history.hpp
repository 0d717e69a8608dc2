#pragma once

#include <map>
#include <string>

#include "server/responses/store.hpp"

namespace ingot::server {

/// What a request to the Responses API takes from the store.
struct ResponseHistory {
  ItemList earlier;  // The conversation up to `previous_response_id`.
  std::map<std::string, std::shared_ptr<const StoredItems>> referenced;  // By id.
  size_t bytes = 0;                                                      // Of the JSON that they add.
};

bool is_item_reference(const JsonField& item);

/// Refuses an id that this caller has not stored, just as one that nobody has.
ResponseHistory recall_history(const JsonField& body, const Caller& caller, ResponseStore& store);

}  // namespace ingot::server
