#include "runtime/cache/prefix_tree.hpp"

#include <algorithm>

namespace ingot {

int common_prefix(std::span<const RowKey> a, std::span<const RowKey> b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

bool PrefixTree::Key::operator<(const Key& other) const {
  if (parent != other.parent) return parent < other.parent;
  return std::lexicographical_compare(tokens.begin(), tokens.end(), other.tokens.begin(), other.tokens.end());
}

PrefixTree::Node* PrefixTree::find_scope(const CacheScope& scope) {
  const auto found = nodes_.find({root_.serial, scope});
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Match PrefixTree::closest(const Node* parent, std::span<const RowKey> tokens) {
  Match best;
  const auto consider = [&](Node& node) {
    const int common = node.parent == parent ? common_prefix(node.tokens, tokens) : 0;
    if (common > best.tokens) best = {&node, common};
  };
  const auto after = nodes_.lower_bound({parent->serial, tokens});
  if (after != nodes_.begin()) consider(std::prev(after)->second);
  if (after != nodes_.end()) consider(after->second);
  return best;
}

PrefixTree::Node* PrefixTree::child(Node* parent, std::span<const RowKey> tokens) {
  if (const auto found = nodes_.find({parent->serial, tokens}); found != nodes_.end()) return &found->second;
  Node node{.parent = parent, .tokens = {tokens.begin(), tokens.end()}, .serial = ++last_serial_};
  const Key key{parent->serial, node.tokens};  // moving a vector keeps its buffer
  ++parent->pins;
  return &nodes_.emplace(key, std::move(node)).first->second;
}

void PrefixTree::prune(Node* node) {
  while (node != &root_ && node->page == kNullPage && node->pins == 0) {
    Node* parent = node->parent;
    nodes_.erase(nodes_.find({parent->serial, node->tokens}));
    --parent->pins;
    node = parent;
  }
}

}  // namespace ingot
