// A grammar over bytes and tokens, as a graph whose edges may call other parts of it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"
#include "text/grammar/limits.hpp"

namespace ingot::grammar {

/// A node stands for all that may follow it, so a grammar is written from its end. A rule is a node whose
/// paths lead to `kReturn`. No rule calls itself before it has read something.
using Node = int32_t;
constexpr Node kDead = 0;
constexpr Node kReturn = 1;
constexpr Node kEnd = 2;  // the reply may end

struct Edge {
  enum class Kind : uint8_t {
    // These read nothing.
    skip,
    given,  // like `skip`, but trimmed away unless the node `value` is live
    call,   // runs the rule `value`, with a counter of its own, and notes of its own unless a text is open
    lend,   // likewise, but the rule reads and adds to the caller's notes
    below,  // passes if the rule's counter is below `value`
    count,  // likewise, and adds one to it
    // These read nothing either, and use the path's `Notes`.
    unnoted,     // passes unless the index `value` is noted
    note,        // notes it
    any_left,    // passes if the node `value` has more edges than there are noted indices
    enough,      // passes if at least `value` indices and texts are noted
    open_text,   // from here on, the bytes that are read make up a text
    close_text,  // passes if that text is new, and notes it
    // These wait for input.
    bytes,    // `low` to `high`, which are left out of an open text if `value` is `kPadding`
    token,    // `value`, which is taken in preference to its bytes
    cut,      // taken when the reasoning's budget is spent
    release,  // never taken: while it waits, any token is allowed
  };

  static constexpr int32_t kPadding = 1;

  bool needs_value() const { return kind == Kind::given || kind == Kind::call || kind == Kind::lend; }

  Kind kind = Kind::skip;
  uint8_t low = 0;
  uint8_t high = 0;
  int32_t value = 0;
  Node to = kDead;
};

/// A spelling that a model was trained to write as one token, if its tokenizer has that.
struct Marker {
  std::string spelling;
  Token token = -1;
};

class Grammar {
 public:
  explicit Grammar(int64_t max_steps = kMaxSteps) : edges_(kEnd + 1), work_(max_steps) {}

  Work& work() { return work_; }
  Node size() const { return static_cast<Node>(edges_.size()); }
  /// Roughly, of the memory that it takes.
  size_t bytes() const;
  const std::vector<Edge>& edges(Node node) const { return edges_[node]; }

  bool opens_texts() const { return opens_texts_; }

  /// From this node on, no edge of its rule stops a counter that is below the result.
  int32_t safe_count(Node node) const { return node < std::ssize(safe_counts_) ? safe_counts_[node] : 0; }
  void set_safe_count(Node node, int32_t count);

  Node add();
  Node add(Edge edge);
  void link(Node from, Edge edge);
  void link(Node from, Node to) { link(from, {.to = to}); }
  void link(Node from, int low, int high, Node to);

  Node choice(std::initializer_list<Node> nodes);
  Node call(Node rule, Node next) { return add({.kind = Edge::Kind::call, .value = rule, .to = next}); }
  Node text(std::string_view bytes, Node next);
  Node maybe(std::string_view bytes, Node next) { return choice({text(bytes, next), next}); }
  /// Bytes that make no value differ from another.
  Node padding(std::string_view bytes, Node next);
  Node maybe_space(Node next) { return choice({padding(" ", next), next}); }
  Node one_of(std::vector<std::string> texts, Node next);
  Node marker(const Marker& marker, Node next);

  /// Drops the edges that lead nowhere from the nodes `first` and later, so that a match never meets a dead
  /// end. The earlier nodes that they name must be trimmed already.
  void trim(Node first);
  /// Of a trimmed node.
  bool is_live(Node node) const { return node == kReturn || node == kEnd || !edges_[node].empty(); }

 private:
  std::vector<std::vector<Edge>> edges_;
  std::vector<int32_t> safe_counts_;
  bool opens_texts_ = false;
  Work work_;
};

}  // namespace ingot::grammar
