#include "text/jinja/evaluator.hpp"

#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/jinja/globals.hpp"
#include "text/jinja/objects.hpp"
#include "text/jinja/print.hpp"

namespace ingot::jinja {
namespace {

/// Nodes under evaluation, across macro calls. Each takes up to 500 bytes of a stack that may have 512 KiB.
constexpr int max_call_depth = 600;

using Kind = Node::Kind;
using ScopePointer = std::shared_ptr<Scope>;

/// How a statement ends.
enum class Flow { next, break_loop, continue_loop };

class Evaluator {
 public:
  explicit Evaluator(const Dict& variables) : variables_(variables), globals_(make_globals(keeper_)) {}

  int line() const { return line_; }

  Text capture(const Node& block, const ScopePointer& scope) {
    TextBuilder out;
    execute(block, scope, out);
    return out.finish();
  }

 private:
  Flow execute(const Node& node, const ScopePointer& scope, TextBuilder& out) {
    const Level level(depth_, max_call_depth);
    switch (node.kind) {
      case Kind::block:
        for (const Node& statement : node.children) {
          if (const Flow flow = execute(statement, scope, out); flow != Flow::next) return flow;
        }
        return Flow::next;
      case Kind::output:
        out << to_text(evaluate(node[0], scope));
        return Flow::next;
      case Kind::assign:
        assign(node[0], evaluate(node[1], scope), scope);
        return Flow::next;
      case Kind::branch:
        return execute_branch(node, scope, out);
      case Kind::loop:
        return execute_loop(node, evaluate(node[1], scope), 0, scope, out);
      case Kind::with:
        return execute_with(node, scope, out);
      default:
        return node.kind == Kind::break_loop ? Flow::break_loop : Flow::continue_loop;
    }
  }

  Flow execute_branch(const Node& node, const ScopePointer& scope, TextBuilder& out) {
    size_t at = 0;
    for (; at + 1 < node.children.size(); at += 2) {
      if (evaluate(node[at], scope).truthy()) return execute(node[at + 1], scope, out);
    }
    return at < node.children.size() ? execute(node[at], scope, out) : Flow::next;
  }

  [[gnu::noinline]] Flow execute_with(const Node& node, const ScopePointer& scope, TextBuilder& out) {
    spend(1);
    const auto inner = std::make_shared<Scope>(scope);
    for (size_t i = 1; i < node.children.size(); ++i) assign(node[i][0], evaluate(node[i][1], scope), inner);
    return execute(node[0], inner, out);
  }

  /// The items that pass a loop's condition.
  Value select_items(const Node& node, const Value& iterable, const ScopePointer& inner) {
    line_ = node.line;
    Value items = iterate(iterable);
    if (node[2].kind == Kind::literal && node[2].value.is_undefined()) return items;
    List kept;
    for (const Value& item : items.list()) {
      assign(node[0], item, inner);
      if (evaluate(node[2], inner).truthy()) kept.add(item);
    }
    return kept;
  }

  [[gnu::noinline]] Flow execute_loop(const Node& node, const Value& iterable, int64_t level,
                                      const ScopePointer& scope, TextBuilder& out) {
    const auto inner = std::make_shared<Scope>(scope);
    const Value items = select_items(node, iterable, inner);
    if (items.list().empty()) return execute(node[4], std::make_shared<Scope>(scope), out);
    std::function<Value(const Value&)> recurse;
    if (node.value.truthy()) {
      keeper_.keep(scope);
      recurse = [this, &node, level, scope](const Value& children) -> Value {
        TextBuilder nested;
        execute_loop(node, children, level + 1, scope, nested);
        return nested.finish();
      };
    }
    const auto loop = std::make_shared<Loop>(items, level, std::move(recurse));
    const Value loop_value{loop};
    for (size_t index = 0; index < items.list().size(); ++index) {
      spend(1);
      loop->move_to(index);
      inner->clear();  // What one iteration sets, the next does not see.
      inner->assign(loop_name_, loop_value);
      assign(node[0], items.list()[index], inner);
      if (execute(node[3], inner, out) == Flow::break_loop) break;
    }
    return Flow::next;
  }

  void assign(const Node& target, const Value& value, const ScopePointer& scope) {
    if (target.kind == Kind::variable) return scope->assign(target.name, value);
    if (target.kind == Kind::attribute) return evaluate(target[0], scope).object().assign(target.name, value);
    const Value items = iterate(value);
    if (items.list().size() != target.children.size()) {
      refuse("cannot unpack {} values into {} names", items.list().size(), target.children.size());
    }
    spend(target.children.size());
    for (size_t i = 0; i < target.children.size(); ++i) assign(target[i], items.list()[i], scope);
  }

  // Recursion passes through here, so all that needs room on the stack is kept out of line.
  Value evaluate(const Node& node, const ScopePointer& scope) {
    line_ = node.line;
    const Level level(depth_, max_call_depth);
    spend(1);
    switch (node.kind) {
      case Kind::variable:
        return look_up(node.name, *scope);
      case Kind::list:
      case Kind::tuple:
      case Kind::dict:
        return evaluate_collection(node, scope);
      case Kind::attribute:
        return get_attribute(evaluate(node[0], scope), node.name);
      case Kind::item:
      case Kind::binary:
        return evaluate_binary(node, scope);
      case Kind::slice:
        return evaluate_slice(node, scope);
      case Kind::call:
        return evaluate_call(node, scope);
      case Kind::filter:
      case Kind::test:
        return evaluate_filter(node, scope);
      case Kind::chain:
        return evaluate_chain(node, scope);
      case Kind::logical_not:
        return !evaluate(node[0], scope).truthy();
      case Kind::logical_and:
      case Kind::logical_or:
        if (Value left = evaluate(node[0], scope); left.truthy() == (node.kind == Kind::logical_or))
          return left;
        return evaluate(node[1], scope);
      case Kind::conditional:
        return evaluate(node[evaluate(node[0], scope).truthy() ? 1 : 2], scope);
      case Kind::capture:
        return capture(node[0], std::make_shared<Scope>(scope));
      case Kind::macro:
        return make_macro(node, scope);
      default:
        return node.value;
    }
  }

  Value look_up(const Text& name, const Scope& scope) const {
    if (const Value* local = scope.find(name.view())) return *local;
    for (const Dict* table : {&variables_, &globals_}) {
      if (const Value& value = table->get(name.view()); !value.is_undefined()) return value;
    }
    return Undefined{name};
  }

  [[gnu::noinline]] Value evaluate_collection(const Node& node, const ScopePointer& scope) {
    List items(node.kind == Kind::tuple ? List::Flavor::tuple : List::Flavor::list);
    for (const Node& item : node.children) items.add(evaluate(item, scope));
    if (node.kind != Kind::dict) return items;
    Dict dict;
    for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
    return dict;
  }

  [[gnu::noinline]] Value evaluate_binary(const Node& node, const ScopePointer& scope) {
    const Value left = evaluate(node[0], scope);
    const Value right = evaluate(node[1], scope);
    line_ = node.line;
    return node.kind == Kind::item ? get_item(left, right) : operate(node.op, left, right);
  }

  [[gnu::noinline]] Value evaluate_slice(const Node& node, const ScopePointer& scope) {
    const Value object = evaluate(node[0], scope);
    const Arguments bounds = evaluate_arguments(node, scope);
    return slice(object, bounds[0], bounds[1], bounds[2]);
  }

  [[gnu::noinline]] bool evaluate_chain(const Node& node, const ScopePointer& scope) {
    Value left = evaluate(node[0][0], scope);
    for (const Node& comparison : node.children) {
      Value right = evaluate(comparison[1], scope);
      if (!operate(comparison.op, left, right).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  /// Evaluates the children after the first.
  Arguments evaluate_arguments(const Node& node, const ScopePointer& scope) {
    Arguments arguments;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Kind kind = node[i].kind;
      const bool wrapped = kind == Kind::keyword || kind == Kind::spread || kind == Kind::spread_keywords;
      add_argument(arguments, node[i], evaluate(wrapped ? node[i][0] : node[i], scope));
    }
    line_ = node.line;
    return arguments;
  }

  [[gnu::noinline]] static void add_argument(Arguments& arguments, const Node& node, Value value) {
    constexpr size_t max_arguments = 1024;
    if (node.kind == Kind::keyword) {
      arguments.keywords.emplace_back(node.name, std::move(value));
    } else if (node.kind == Kind::spread_keywords) {
      for (const auto& [name, item] : value.dict()) arguments.keywords.emplace_back(name.text(), item);
    } else if (node.kind == Kind::spread) {
      const Value items = iterate(value);
      for (const Value& item : items.list()) arguments.positional.push_back(item);
    } else {
      arguments.positional.push_back(std::move(value));
    }
    const size_t count = arguments.positional.size() + arguments.keywords.size();
    if (count > max_arguments) refuse("a call passes the limit of {} arguments", max_arguments);
    spend(count);
  }

  [[gnu::noinline]] Value evaluate_filter(const Node& node, const ScopePointer& scope) {
    const Value subject = evaluate(node[0], scope);
    const Arguments arguments = evaluate_arguments(node, scope);
    if (node.kind == Kind::test) return apply_test(node.name.view(), subject, arguments);
    return apply_filter(node.name.view(), subject, arguments);
  }

  [[gnu::noinline]] Value evaluate_call(const Node& node, const ScopePointer& scope) {
    const Level level(depth_, max_call_depth);  // A call takes twice the stack of another node.
    const Value function = evaluate(node[0], scope);
    return function.object().call(evaluate_arguments(node, scope));
  }

  [[gnu::noinline]] Value make_macro(const Node& macro, const ScopePointer& scope) {
    keeper_.keep(scope);
    return make_function([this, &macro, scope](const Arguments& arguments) -> Value {
      const auto inner = std::make_shared<Scope>(scope);
      bind_parameters(macro, arguments, inner);
      return capture(macro[0], inner);
    });
  }

  [[gnu::noinline]] void bind_parameters(const Node& macro, const Arguments& arguments,
                                         const ScopePointer& inner) {
    Dict named;
    for (const auto& [name, value] : arguments.keywords) named.set(name, value);
    if (const Value& caller = named.get("caller"); !caller.is_undefined())
      inner->assign(Text("caller"), caller);
    size_t used = 0;
    bool takes_any_keyword = false;
    for (size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro[i];
      if (parameter.kind == Kind::spread) {
        List rest(List::Flavor::tuple);
        while (used < arguments.positional.size()) rest.add(arguments[used++]);
        inner->assign(parameter.name, std::move(rest));
      } else if (parameter.kind == Kind::spread_keywords) {
        inner->assign(parameter.name, unknown_keywords(macro, named));
        takes_any_keyword = true;
      } else if (used < arguments.positional.size()) {
        inner->assign(parameter.name, arguments[used++]);
      } else {
        const Value* given = named.find(parameter.name);
        inner->assign(parameter.name, given != nullptr ? *given : evaluate(parameter[0], inner));
      }
    }
    if (used < arguments.positional.size())
      refuse("{}() takes at most {} arguments", macro.name.view(), used);
    if (const Dict unknown = unknown_keywords(macro, named); !takes_any_keyword && unknown.size() != 0) {
      refuse("{}() has no parameter '{}'", macro.name.view(), unknown.begin()->first.text().view());
    }
  }

  static Dict unknown_keywords(const Node& macro, const Dict& named) {
    Dict unknown;
    for (const auto& [key, value] : named) {
      const std::string_view name = key.text().view();
      const auto declares = [&](const Node& node) {
        return node.kind == Kind::keyword && same_bytes(node.name.view(), name);
      };
      spend(macro.children.size());
      if (name != "caller" && std::none_of(macro.children.begin(), macro.children.end(), declares)) {
        unknown.set(key, value);
      }
    }
    return unknown;
  }

  ScopeKeeper keeper_;
  const Dict& variables_;
  Dict globals_;
  Text loop_name_{"loop"};
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Rendering render(const Node& root, const Dict& variables, const Limits& limits) {
  Budget budget(limits);
  Evaluator evaluator(variables);
  try {
    const Text output = evaluator.capture(root, std::make_shared<Scope>());
    Rendering rendering{.text = std::string(output.view())};
    output.list_trusted(0, rendering.trusted);
    return rendering;
  } catch (const Raised& raised) {
    refuse("the chat template refuses the request: {:.2000}", raised.what());
  } catch (const Error& error) {
    refuse("chat template, line {}: {:.2000}", evaluator.line(), error.what());
  }
}

}  // namespace ingot::jinja
