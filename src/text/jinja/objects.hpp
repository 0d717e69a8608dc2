#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "text/jinja/value.hpp"

// The values of a rendering that change.
namespace ingot::jinja {

/// The variables of a block, or what `namespace()` makes.
class Scope : public Object {
 public:
  explicit Scope(std::shared_ptr<Scope> parent = nullptr) : parent_(std::move(parent)) {}

  std::string_view type_name() const override { return "namespace"; }
  Value attribute(const Text& name) override;
  void assign(const Text& name, const Value& value) override;

  /// Looks in the enclosing scopes too. Null if there is no such variable.
  const Value* find(std::string_view name) const;
  void clear() { variables_.clear(); }

 private:
  friend class ScopeKeeper;
  std::shared_ptr<Scope> parent_;
  std::vector<std::pair<Text, Value>> variables_;
  Allocation allocation_{sizeof(Scope)};
  size_t metered_variables_ = 0;
  bool kept_ = false;
};

/// Namespaces, and the scopes that macros close over, can form cycles and chains of any length. This holds
/// them until the rendering ends and then empties them, so that they neither leak nor die recursively.
class ScopeKeeper {
 public:
  ScopeKeeper() = default;
  ScopeKeeper(const ScopeKeeper&) = delete;
  ScopeKeeper& operator=(const ScopeKeeper&) = delete;
  ~ScopeKeeper();

  void keep(std::shared_ptr<Scope> scope);

 private:
  std::vector<std::shared_ptr<Scope>> scopes_;
};

/// The variable `loop`.
class Loop : public Object, public std::enable_shared_from_this<Loop> {
 public:
  /// `recurse` renders a recursive loop over other items. It is empty for other loops.
  Loop(Value items, int64_t level, std::function<Value(const Value&)> recurse)
      : items_(std::move(items)), level_(level), recurse_(std::move(recurse)) {}

  std::string_view type_name() const override { return "loop"; }
  Value attribute(const Text& name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;
  int depth() const override { return items_.depth(); }

  void move_to(size_t index) { index_ = index; }

 private:
  Value cycle(const Arguments& arguments) const;
  bool changed(const Arguments& arguments);

  Value items_;
  int64_t level_;
  std::function<Value(const Value&)> recurse_;
  size_t index_ = 0;
  std::optional<Text> last_seen_;  // As text, which cannot hold this loop.
  Allocation allocation_{sizeof(Loop)};
};

}  // namespace ingot::jinja
