#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/fail.hpp"

namespace ingot::jinja {

/// What one rendering may use.
struct Limits {
  /// A step is a node evaluated, an item visited or a few bytes handled. Gemma 4's template is quadratic in
  /// the number of messages, and this is enough for 5,000 of them.
  int64_t steps = 100'000'000;
  int64_t memory_bytes = int64_t{512} << 20;
};

constexpr size_t max_source_bytes = size_t{1} << 20;  // Published templates have up to 20 kB.
constexpr size_t max_text_bytes = size_t{64} << 20;
constexpr int max_value_depth = 128;   // lists and dicts inside each other
constexpr int max_syntax_depth = 256;  // levels of the syntax tree
constexpr int64_t max_range_items = 100'000;

/// Refuses what a template or its input asks for. The evaluator adds the line.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

/// Meters the work of this thread while it lives, so that every operation on values is counted without
/// being handed a counter. Values made under a budget must not outlive it. It suspends any earlier one.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend class Allocation;
  friend void spend(size_t steps);
  Budget* outer_;
  Limits limits_;
  Limits left_;
};

/// These do nothing on a thread without a budget.
void spend(size_t steps);
void spend_on_bytes(size_t bytes);

/// Compares two strings, and counts the work if they are long.
inline bool same_bytes(std::string_view left, std::string_view right) {
  if (left.size() != right.size()) return false;
  if (left.size() >= 256) spend(left.size() / 256);
  return left == right;
}

/// Memory that counts against the thread's budget, if it has one.
class Allocation {
 public:
  explicit Allocation(size_t bytes = 0);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  void grow(size_t bytes);

 private:
  Budget* budget_;
  int64_t bytes_ = 0;
};

/// One level of a bounded recursion.
class Level {
 public:
  Level(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) refuse("nesting or recursion passes the limit of {} levels", limit);
    ++depth;
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

}  // namespace ingot::jinja
