#include "base/json.hpp"

namespace ingot {
namespace {

/// Null if `tree` has no child. A failed allocation can leave an array or object without its container.
Json* last_child(Json& tree) noexcept {
  if (auto* items = tree.get_ptr<Json::array_t*>()) return items->empty() ? nullptr : &items->back();
  auto* members = tree.get_ptr<Json::object_t*>();
  return members == nullptr || members->empty() ? nullptr : &members->rbegin()->second;
}

void drop_last_child(Json& tree) noexcept {
  if (auto* items = tree.get_ptr<Json::array_t*>()) return items->pop_back();
  tree.get_ptr<Json::object_t*>()->pop_back();
}

/// Drops all children of `tree`, leaves first. The way back up is kept in the tree itself: a container that
/// is entered leaves its place to the chain of containers above its parent.
void hollow_out(Json& tree) noexcept {
  if (last_child(tree) == nullptr) return;
  for (Json above;;) {
    Json* child = last_child(tree);
    if (child == nullptr && above.is_null()) return;
    if (child == nullptr) {
      tree.swap(above);
      above.swap(*last_child(tree));
      drop_last_child(tree);
    } else if (last_child(*child) == nullptr) {
      drop_last_child(tree);
    } else {
      above.swap(*child);
      tree.swap(above);
    }
  }
}

}  // namespace
}  // namespace ingot

template <>
void ingot::Json::json_value::destroy(value_t kind) {
  if (kind == value_t::array && array != nullptr) {
    for (ingot::Json& item : *array) ingot::hollow_out(item);
    delete array;
  } else if (kind == value_t::object && object != nullptr) {
    for (auto& member : *object) ingot::hollow_out(member.second);
    delete object;
  } else if (kind == value_t::string) {
    delete string;
  } else if (kind == value_t::binary) {
    delete binary;
  }
}
