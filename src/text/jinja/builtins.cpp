#include "text/jinja/builtins.hpp"

#include <algorithm>

namespace ingot::jinja {
namespace {

class Function : public Object {
 public:
  Function(std::function<Value(const Arguments&)> function, int depth)
      : function_(std::move(function)), depth_(depth) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return function_(arguments); }
  int depth() const override { return depth_; }

 private:
  std::function<Value(const Arguments&)> function_;
  int depth_;
  Allocation allocation_{sizeof(Function)};
};

size_t parameter_index(const Builtin& builtin, std::string_view keyword) {
  std::string_view rest = builtin.parameters;
  for (size_t index = 0; !rest.empty(); ++index) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    if (name == keyword) return index;
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
  }
  refuse("{}() has no parameter '{}'", builtin.name, keyword);
}

}  // namespace

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

Value call_builtin(const Builtin& builtin, const Value& self, const Arguments& arguments) {
  const std::string_view parameters = builtin.parameters;
  if (const size_t given = arguments.positional.size() + arguments.keywords.size(); given > 4) spend(given);
  if (parameters == "*") return builtin.run(self, arguments);
  const size_t count = parameters.empty() ? 0 : 1 + std::count(parameters.begin(), parameters.end(), ' ');
  if (arguments.positional.size() > count) refuse("{}() takes at most {} arguments", builtin.name, count);
  if (arguments.keywords.empty()) return builtin.run(self, arguments);
  Arguments ordered{arguments.positional};
  ordered.positional.resize(count);
  for (const auto& [name, value] : arguments.keywords) {
    ordered.positional[parameter_index(builtin, name.view())] = value;
  }
  return builtin.run(self, ordered);
}

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments) {
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) refuse("no filter named '{}'", name);
  return call_builtin(*filter, self, arguments);
}

bool apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
  const Builtin* test = find_test(name);
  if (test == nullptr) refuse("no test named '{}'", name);
  return call_builtin(*test, self, arguments).truthy();
}

Value make_function(std::function<Value(const Arguments&)> function, int depth) {
  if (depth >= max_value_depth) refuse("functions nest deeper than the limit of {} levels", max_value_depth);
  return {std::make_shared<Function>(std::move(function), depth + 1)};
}

Value bind_method(const Builtin& method, const Value& self) {
  return make_function(
      [&method, self](const Arguments& arguments) { return call_builtin(method, self, arguments); },
      self.depth());
}

}  // namespace ingot::jinja
