#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "plan/batch.hpp"
#include "runtime/cache/row_key.hpp"

namespace ingot {

/// The sequences whose pages one cache group knows, with a node for each page. Here and in the caches, tokens
/// are `RowKey`s. Only a leaf may hold less than a page of tokens. All nodes live in one map, ordered by
/// parent and then by tokens: the child that is most like a query is next to it, and nothing recurses along a
/// chain.
///
/// The root's children are the cache scopes. They have no page, so each goes with its last descendant.
class PrefixTree {
 public:
  struct Node {
    Node* parent = nullptr;
    std::vector<RowKey> tokens;
    PageId page = kNullPage;  // null once evicted: the node may still lead to others
    int pins = 0;             // children, and sequences whose path ends here
    uint64_t serial = 0;
  };

  struct Match {
    Node* node = nullptr;  // null if no child starts with the first token
    int tokens = 0;        // in common
  };

  PrefixTree() = default;
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  /// The node from which the sequences of `scope` start, or null if it has none.
  Node* find_scope(const CacheScope& scope);
  /// The same, added if need be.
  Node* add_scope(const CacheScope& scope) { return child(&root_, scope); }
  /// Of nodes, the root aside.
  size_t size() const { return nodes_.size(); }
  /// The child of `parent` that has the longest prefix in common with `tokens`.
  Match closest(const Node* parent, std::span<const RowKey> tokens);
  /// The child of `parent` with exactly these tokens, which is added if need be.
  Node* child(Node* parent, std::span<const RowKey> tokens);
  /// Removes `node` if it has neither page nor pin, and then likewise its ancestors.
  void prune(Node* node);

 private:
  struct Key {
    uint64_t parent = 0;
    std::span<const RowKey> tokens;  // those of the node

    bool operator<(const Key& other) const;
  };

  Node root_;
  std::map<Key, Node> nodes_;
  uint64_t last_serial_ = 0;
};

/// How many tokens `a` and `b` have in common at their start.
int common_prefix(std::span<const RowKey> a, std::span<const RowKey> b);

}  // namespace ingot
