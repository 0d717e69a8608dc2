#include "text/jinja/objects.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/print.hpp"

namespace ingot::jinja {

Value Scope::attribute(const Text& name) {
  const Value* value = find(name.view());
  return value != nullptr ? *value : Undefined{name};
}

void Scope::assign(const Text& name, const Value& value) {
  spend(variables_.size() / 16);
  for (auto& [key, stored] : variables_) {
    if (!same_bytes(key.view(), name.view())) continue;
    stored = value;
    return;
  }
  variables_.emplace_back(name, value);
  if (variables_.size() > metered_variables_) {
    ++metered_variables_;
    allocation_.grow(sizeof(variables_[0]));
  }
}

const Value* Scope::find(std::string_view name) const {
  size_t passed = 0;
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_.get()) {
    passed += 1 + scope->variables_.size();
    if (passed >= 32) spend(std::exchange(passed, passed % 32) / 32);
    for (const auto& [key, value] : scope->variables_) {
      if (key.size() == name.size() && same_bytes(key.view(), name)) return &value;
    }
  }
  return nullptr;
}

ScopeKeeper::~ScopeKeeper() {
  for (const auto& scope : scopes_) scope->clear();
}

void ScopeKeeper::keep(std::shared_ptr<Scope> scope) {
  for (; scope && !scope->kept_; scope = scope->parent_) {
    scopes_.push_back(scope);
    scope->kept_ = true;
  }
}

Value Loop::attribute(const Text& name) {
  const std::string_view key = name.view();
  const List& items = items_.list();
  if (key == "index0") return make_count(index_);
  if (key == "index") return make_count(index_ + 1);
  if (key == "first") return index_ == 0;
  if (key == "last") return index_ + 1 == items.size();
  if (key == "length") return make_count(items.size());
  if (key == "revindex") return make_count(items.size() - index_);
  if (key == "revindex0") return make_count(items.size() - index_ - 1);
  if (key == "previtem" && index_ > 0) return items[index_ - 1];
  if (key == "nextitem" && index_ + 1 < items.size()) return items[index_ + 1];
  if (key == "depth0") return level_;
  if (key == "depth") return level_ + 1;
  if (key != "cycle" && key != "changed") return Undefined{name};
  return make_function(
      [loop = shared_from_this(), cycles = key == "cycle"](const Arguments& arguments) {
        return cycles ? loop->cycle(arguments) : loop->changed(arguments);
      },
      depth());
}

Value Loop::call(const Arguments& arguments) {
  if (!recurse_) refuse("only a loop that is marked 'recursive' can be called");
  return recurse_(arguments[0]);
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) refuse("cycle() needs items");
  return arguments[index_ % arguments.positional.size()];
}

bool Loop::changed(const Arguments& arguments) {
  const auto before = std::exchange(last_seen_, to_repr(List(arguments.positional)));
  return !before || before->view() != last_seen_->view();
}

}  // namespace ingot::jinja
