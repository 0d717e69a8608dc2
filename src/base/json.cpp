#include "base/json.hpp"

#include <iterator>
#include <utility>

namespace ingot {
namespace {

/// Null if `tree` has no child. A failed allocation can leave an array or object without its container.
template <class Json>
Json* last_child(Json& tree) noexcept {
  if (auto* items = tree.template get_ptr<typename Json::array_t*>())
    return items->empty() ? nullptr : &items->back();
  auto* members = tree.template get_ptr<typename Json::object_t*>();
  return members == nullptr || members->empty() ? nullptr : &members->rbegin()->second;
}

template <class Json>
void drop_last_child(Json& tree) noexcept {
  if (auto* items = tree.template get_ptr<typename Json::array_t*>()) return items->pop_back();
  auto* members = tree.template get_ptr<typename Json::object_t*>();
  if constexpr (requires { members->pop_back(); }) {
    members->pop_back();
  } else {
    members->erase(std::prev(members->end()));
  }
}

/// Drops all children of `tree`, leaves first. The way back up is kept in the tree itself: a container that
/// is entered leaves its place to the chain of containers above its parent.
template <class Json>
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

/// `value` is the union in a `Json`, which holds a `kind`.
template <class Json, class Union>
void free_value(Union& value, typename Json::value_t kind) noexcept {
  using Kind = typename Json::value_t;
  if (kind == Kind::array && value.array != nullptr) {
    for (Json& item : *value.array) hollow_out(item);
    delete value.array;
  } else if (kind == Kind::object && value.object != nullptr) {
    for (auto& member : *value.object) hollow_out(member.second);
    delete value.object;
  } else if (kind == Kind::string) {
    delete value.string;
  } else if (kind == Kind::binary) {
    delete value.binary;
  }
}

}  // namespace
}  // namespace ingot

template <>
void ingot::SortedJson::json_value::destroy(value_t kind) {
  ingot::free_value<ingot::SortedJson>(*this, kind);
}

template <>
void ingot::Json::json_value::destroy(value_t kind) {
  ingot::free_value<ingot::Json>(*this, kind);
}
