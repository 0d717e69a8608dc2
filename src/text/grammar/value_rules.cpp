#include "text/grammar/value_rules.hpp"

#include <algorithm>
#include <cctype>
#include <memory>
#include <set>
#include <tuple>

#include "text/grammar/alternatives.hpp"
#include "text/grammar/formats.hpp"
#include "text/grammar/list_rules.hpp"
#include "text/grammar/recognizer.hpp"
#include "text/reply/input.hpp"
#include "text/reply/types.hpp"

namespace ingot::grammar {
namespace {

/// The bare texts that the parser reads as another type than string, where that type is allowed.
constexpr std::pair<unsigned, std::string_view> kLookalikes[] = {
    {JsonTypes::null, R"(^\s*(null|None)\s*$)"},
    {JsonTypes::boolean, R"(^\s*([tT]rue|[fF]alse)\s*$)"},
    {JsonTypes::integer | JsonTypes::fraction, R"(^\s*-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?\s*$)"},
    {JsonTypes::array, R"(^\s*\[[\s\S]*\]\s*$)"},
    {JsonTypes::object, R"(^\s*\{[\s\S]*\}\s*$)"}};

/// The parser reads a tag's name or a keyword as one run.
constexpr int kLongestArgumentKey = ReplyInput::kLongestRun;
constexpr int kLongestCharacter = 4;
/// No schema lists it, as it is not UTF-8.
constexpr std::string_view kUnlistedKey = "\xFF";

/// In the manner of Jinja's `dictsort`.
bool sorts_before(const Property& a, const Property& b) {
  return std::lexicographical_compare(a.name.begin(), a.name.end(), b.name.begin(), b.name.end(),
                                      [](uint8_t x, uint8_t y) { return std::tolower(x) < std::tolower(y); });
}

/// False only if a trimmed rule has fewer than `count` texts. Each live prefix of one length has its own.
bool has_texts(Grammar& grammar, Node rule, size_t count) {
  const Node start = grammar.call(rule, kEnd);
  Recognizer recognizer(grammar);
  size_t ended = 0;
  std::vector<Recognizer::State> prefixes{recognizer.start(start)};
  while (!prefixes.empty() && ended + prefixes.size() < count) {
    std::vector<Recognizer::State> longer;
    for (const Recognizer::State state : prefixes) {
      grammar.work().spend(256);
      ended += recognizer.may_end(state) ? 1 : 0;
      for (int byte = 0; byte < 256; ++byte)
        longer.push_back(recognizer.next(state, static_cast<uint8_t>(byte)));
      for (const Token token : recognizer.waiting(state, Edge::Kind::token))
        longer.push_back(recognizer.next(state, Edge::Kind::token, token));
      std::erase(longer, Recognizer::kRejected);
      if (ended + longer.size() >= count) return true;
    }
    prefixes = std::move(longer);
  }
  return ended + prefixes.size() >= count;
}

/// The part of an array's shape that asks for different items, or null.
const Schema* demands_unique(const Shape& array) {
  const auto found = std::ranges::find_if(array.parts, [](const Schema* part) {
    return part->find("uniqueItems") && part->find("uniqueItems")->truthy();
  });
  return found == array.parts.end() || array.max <= 1 ? nullptr : *found;
}

/// Empty for a number.
std::string_view python_word(const Json& scalar) {
  if (scalar.kind() == Json::Kind::boolean) return scalar.truthy() ? "True" : "False";
  return scalar.kind() == Json::Kind::none ? "None" : "";
}

bool is_free(const Schemas& schemas) {
  return std::ranges::all_of(schemas, [](const Schema* schema) { return schema->keywords.empty(); });
}

class ValueWriter {
 public:
  ValueWriter(Grammar& grammar, StringRules& strings, Document& document, const Notation& notation,
              ToolSchema parsed)
      : grammar_(grammar),
        work_(grammar.work()),
        strings_(strings),
        document_(document),
        notation_(notation),
        alternatives_(document),
        parsed_(std::move(parsed)) {
    switch (notation.kind) {
      case Notation::Kind::json:
        break;
      case Notation::Kind::gemma:
        writable_ = complement(compile_pattern(R"(<\|"\|>)", work_));
        bare_keys_ = compile_pattern(R"(^[\w$@.\u00c0-\u1fff\u3040-\ud7ff-]+$)", work_);
        break;
      case Notation::Kind::xml:
        writable_ = complement(compile_pattern(notation.element.value_end, work_));
        bare_keys_ = compile_pattern(R"(^[^\x00-\x20<>"'=]([^\x00-\x1f<>]*[^\x00-\x20<>"'])?$)", work_);
        break;
      case Notation::Kind::python:
        bare_keys_ = compile_pattern(R"(^[^\x00-\x20=,()\[\]{}<"']+( +[^\x00-\x20=,()\[\]{}<"']+)*$)", work_);
        break;
    }
  }

  Node write() {
    const Node root = grammar_.add();
    const bool as_arguments =
        notation_.kind == Notation::Kind::xml || notation_.kind == Notation::Kind::python;
    for (const Shape* shape : alternatives_.shapes({document_.root()})) {
      if (shape->type == Type::object) {
        grammar_.link(root, object(*shape, as_arguments));
      } else if (!notation_.only_objects) {
        grammar_.link(root, rule(*shape));
      }
    }
    write_values();
    if (item_writer_) item_writer_->write_values();
    return root;
  }

  /// Once the rules are trimmed: throws if a list could run out of different members before it may close.
  void check_supplies() {
    for (const auto& [rule, count, owner] : supplies_) {
      if (!grammar_.is_live(rule) || has_texts(grammar_, rule, count)) continue;
      fail(ErrorCode::invalid_argument,
           "no value can satisfy it: {} needs more different members than there are", owner->path());
    }
  }

 private:
  /// A rule that must have so many texts.
  struct Supply {
    Node rule;
    int count;
    const Schema* owner;
  };

  void write_values() {
    while (!unwritten_.empty()) {
      const auto [schemas, node] = *unwritten_.back();
      unwritten_.pop_back();
      for (const Shape* shape : alternatives_.shapes(schemas)) grammar_.link(node, rule(*shape));
    }
  }

  /// The rule is written later, so schemas may be recursive.
  Node value(Schemas schemas) {
    for (const Schema*& schema : schemas) {  // References to one schema share its rule.
      const bool only_refers = schema->keywords.size() == 1 && schema->find("$ref");
      if (const Schema* target = only_refers ? document_.target(*schema) : nullptr) schema = target;
    }
    const auto [found, added] = values_.try_emplace(std::move(schemas));
    if (added) {
      found->second = grammar_.add();
      unwritten_.push_back(&*found);
    }
    return found->second;
  }

  Node rule(const Shape& shape) {
    const auto [found, added] = rules_.try_emplace(&shape);
    if (added) found->second = new_rule(shape);
    return found->second;
  }

  Node new_rule(const Shape& shape) {
    if (shape.type == Type::object) return object(shape, /*as_arguments=*/false);
    if (shape.type == Type::array) return array(shape);
    if (shape.type == Type::string) return string(shape);
    if (shape.values) {
      std::vector<std::string> texts;
      for (const Json* scalar : *shape.values) {
        texts.push_back(spell_scalar(*scalar));
        if (notation_.kind != Notation::Kind::python || python_word(*scalar).empty()) continue;
        if (one_spelling_) texts.pop_back();
        texts.emplace_back(python_word(*scalar));
      }
      return grammar_.one_of(std::move(texts), kReturn);
    }
    NumberRange range = shape.range;
    for (const Schema* part : shape.parts) {
      if (const Json* format = part->find("format")) fit_format(range, format->text().view());
    }
    const auto [found, added] = numbers_.try_emplace({range.low, range.high, range.multiple, range.scale});
    if (added) found->second = number_rule(grammar_, range, one_spelling_);
    return found->second;
  }

  /// Large schemas repeat a few formats and patterns many times.
  Node string(const Shape& shape) {
    if (shape.values) return quoted(characters(shape, writable_, escaping()));
    std::string key = fmt::format("{} {}", shape.min, shape.max);
    for (const Schema* part : shape.parts) {
      for (const char* keyword : {"pattern", "format"}) {
        if (const Json* text = part->find(keyword)) key += keyword + spell_scalar(*text);
      }
    }
    work_.spend(key.size());
    const auto [found, added] = strings_by_key_.try_emplace(std::move(key));
    if (added) found->second = quoted(characters(shape, writable_, escaping()));
    return found->second;
  }

  Escaping escaping(bool is_compared = false) const {
    if (notation_.kind == Notation::Kind::gemma) return Escaping::none;
    return is_compared || one_spelling_ ? Escaping::least : Escaping::json;
  }

  Node quoted(Node characters) {
    return grammar_.marker(notation_.quote,
                           grammar_.call(characters, grammar_.marker(notation_.quote, kReturn)));
  }

  /// Those of `strings` that satisfy a shape's patterns and formats.
  Automaton narrow(Automaton strings, const Shape& shape) {
    if (shape.strings) strings = intersect(strings, *shape.strings, work_);
    for (const Schema* part : shape.parts) {
      if (const Automaton* format = document_.format(*part)) strings = intersect(strings, *format, work_);
    }
    return strings;
  }

  static std::string escape(std::string_view text, Escaping escaping) {
    return escaping == Escaping::none ? std::string(text) : escape_json(text);
  }

  Node characters(const Shape& shape, const Automaton& among, Escaping escaping) {
    const Automaton strings = narrow(among, shape);
    if (!shape.values) return strings_.rule(strings, shape.min, shape.max, escaping);
    std::vector<std::string> texts;
    for (const Json* string : *shape.values) {
      work_.spend(4 + string->text().size());
      if (strings.accepts(string->text().view())) texts.push_back(escape(string->text().view(), escaping));
    }
    return grammar_.one_of(std::move(texts), kReturn);
  }

  Node array(const Shape& shape) {
    const ListStyle style{"[", ",", "]", shape.min, shape.max};
    if (const Schema* owner = demands_unique(shape)) {
      if (const auto members = listed_items(shape))
        return selection_rule(grammar_, style, *members, kDead, /*distinct=*/false);
      if (shape.prefix.empty() && can_compare(shape.items)) return set_rule(shape, style, *owner);
      document_.cannot_enforce(
          *owner, "uniqueItems",
          "is not supported with prefixItems, or for items that hold sets, or objects with "
          "unlisted or counted properties");
    }
    std::vector<Node> prefix;
    for (const Schemas& item : shape.prefix) prefix.push_back(value(item));
    return sequence_rule(grammar_, style, prefix, value(shape.items));
  }

  Node close_text(Node next) { return grammar_.add({.kind = Edge::Kind::close_text, .to = next}); }

  Node set_rule(const Shape& shape, const ListStyle& style, const Schema& owner) {
    if (!item_writer_) {
      item_writer_ = std::make_unique<ValueWriter>(grammar_, strings_, document_, notation_, ToolSchema());
      item_writer_->one_spelling_ = true;
    }
    const Node item = item_writer_->value(shape.items);
    if (shape.min > 1) supplies_.push_back({item, shape.min, &owner});
    return selection_rule(grammar_, style, {}, grammar_.call(item, close_text(kReturn)), /*distinct=*/true);
  }

  /// Whether each of their values can have one spelling. Where any value will do, objects are left out.
  bool can_compare(const Schemas& items) {
    std::set<const Shape*> seen;
    for (std::vector<const Schemas*> open{&items}; !open.empty();) {
      const Schemas& schemas = *open.back();
      open.pop_back();
      work_.spend(8);
      if (is_free(schemas)) continue;
      for (const Shape* shape : alternatives_.shapes(schemas)) {
        if (shape->type < Type::array || !seen.insert(shape).second) continue;
        if (shape->type == Type::array ? demands_unique(*shape) != nullptr : !is_record(*shape)) return false;
        open.push_back(&shape->items);
        for (const Schemas& item : shape->prefix) open.push_back(&item);
        for (const Property& property : shape->properties) open.push_back(&property.schemas);
      }
    }
    return true;
  }

  bool is_record(const Shape& object) {
    return object.min == 0 && object.max == kUnbounded && other_properties(document_, object).empty();
  }

  /// Each value that an item may have, if they are all listed.
  std::optional<std::vector<Member>> listed_items(const Shape& array) {
    if (!array.prefix.empty()) return std::nullopt;
    std::vector<Member> members;
    std::set<std::string> seen;
    for (const Shape* item : alternatives_.shapes(array.items)) {
      if (!item->values) return std::nullopt;
      for (const Json* scalar : *item->values) {
        std::string spelling = spell_scalar(*scalar);
        work_.spend(8 + spelling.size() + item->parts.size());
        if (!seen.insert(std::move(spelling)).second) continue;
        members.push_back(
            {new_rule({.type = item->type, .parts = item->parts, .values = std::vector{scalar}})});
      }
    }
    return members;
  }

  Node spell(const std::vector<Marker>& parts, Node next) {
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) next = grammar_.marker(*part, next);
    return next;
  }

  /// `as_arguments`, it is written as elements or keywords, whose keys are never quoted.
  Node object(const Shape& shape, bool as_arguments) {
    if (one_spelling_ && !is_record(shape)) return kDead;
    const Automaton names = property_names(shape);
    std::vector<Property> properties = shape.properties;
    if (notation_.kind == Notation::Kind::gemma)
      std::sort(properties.begin(), properties.end(), sorts_before);
    const bool has_bare_keys = as_arguments || notation_.kind == Notation::Kind::gemma;
    const auto member = [&](Node key, std::string_view name, const Schemas& schemas, bool distinct) {
      // A key is whole once the text after it is read.
      const auto closed = [&](Node next) { return distinct ? close_text(next) : next; };
      if (!as_arguments || notation_.kind == Notation::Kind::python) {
        const Node rest = grammar_.call(value(schemas), kReturn);
        const Node spaced = has_bare_keys ? rest : grammar_.maybe_space(rest);
        return grammar_.call(key, grammar_.text(as_arguments ? "=" : ":", closed(spaced)));
      }
      const Notation::Element& element = notation_.element;
      const Node rest =
          grammar_.call(element_value(schemas, parsed_.types_of(name)), spell(element.after_value, kReturn));
      return spell(element.before_key, grammar_.call(key, spell(element.before_value, closed(rest))));
    };

    std::vector<Member> members;
    for (const auto& [name, schemas, required] : properties) {
      Node key = kDead;
      const bool fits = !as_arguments || name.size() <= kLongestArgumentKey;
      if (names.accepts(name) && has_bare_keys && fits && bare_keys_.accepts(name)) {
        key = grammar_.text(name, kReturn);
      } else if (names.accepts(name) && !as_arguments) {
        key = quoted(grammar_.text(escape(name, escaping()), kReturn));
      }
      members.push_back({member(key, name, schemas, /*distinct=*/false), required});
    }
    ListStyle style{"{", ",", "}"};
    if (as_arguments) style = notation_.kind == Notation::Kind::xml ? ListStyle() : ListStyle{"(", ",", ")"};
    if (one_spelling_) return ordered_rule(grammar_, style, members);
    style.min = shape.min;
    style.max = shape.max;

    // Free keys never run out, and comparing them would slow down the commonest schema of all.
    const bool distinct = shape.min > std::ranges::count_if(members, &Member::required) ||
                          std::ranges::any_of(shape.parts, [](const Schema* part) {
                            return part->find("propertyNames") || part->find("patternProperties");
                          });
    const Node other = grammar_.add();
    const Node other_keys = grammar_.add();
    for (const auto& [region, schemas] : other_properties(document_, shape)) {
      Automaton keys = intersect(region, names, work_);
      const Node key = grammar_.add();
      if (has_bare_keys) {
        const int longest = as_arguments ? kLongestArgumentKey / kLongestCharacter : kUnbounded;
        grammar_.link(key, strings_.rule(intersect(keys, bare_keys_, work_), 0, longest, Escaping::none));
        if (distinct) keys = intersect(keys, complement(bare_keys_), work_);
      }
      if (!as_arguments) grammar_.link(key, quoted(strings_.rule(keys, 0, kUnbounded, escaping(distinct))));
      const Node rule = member(key, kUnlistedKey, schemas, distinct);
      grammar_.link(other, rule);
      grammar_.link(other_keys, {.kind = Edge::Kind::given, .value = rule, .to = key});
    }
    if (const int missing = shape.min - static_cast<int>(members.size()); missing > 1)
      supplies_.push_back({other_keys, missing, shape.parts.front()});
    return selection_rule(grammar_, style, members, other, distinct);
  }

  Automaton property_names(const Shape& object) {
    const Schemas schemas = children(document_, object.parts, "propertyNames");
    if (schemas.empty()) return writable_;
    Automaton excluded = of_length(0);
    for (const Shape* shape : alternatives_.shapes(schemas)) {
      if (shape->type != Type::string) continue;
      std::vector<std::string> listed;
      for (const Json* name : shape->values.value_or(std::vector<const Json*>())) {
        work_.spend(4 + name->text().size());
        listed.emplace_back(name->text().view());
      }
      const Automaton names = shape->values ? one_of(std::move(listed)) : of_length(shape->min, shape->max);
      excluded = intersect(excluded, complement(narrow(names, *shape)), work_);
    }
    return intersect(writable_, complement(excluded), work_);
  }

  /// A string has no quotes here, so it must not look like another of the types that the parser expects.
  Node element_value(const Schemas& schemas, JsonTypes expected) {
    const Node any = grammar_.add();
    for (const Shape* shape : alternatives_.shapes(schemas)) {
      if (shape->type != Type::string) {
        grammar_.link(any, rule(*shape));
        continue;
      }
      Automaton strings = writable_;
      for (const auto& [types, texts] : kLookalikes) {
        if (is_free(schemas) || !expected.allows(types)) continue;
        strings = intersect(strings, complement(*document_.pattern(*schemas[0], "type", texts)), work_);
      }
      grammar_.link(any, characters(*shape, strings, Escaping::none));
    }
    return any;
  }

  Grammar& grammar_;
  Work& work_;
  StringRules& strings_;
  Document& document_;
  const Notation& notation_;
  Alternatives alternatives_;
  ToolSchema parsed_;                  // as the parser of elements reads it
  Automaton writable_ = of_length(0);  // the strings that the notation can hold
  Automaton bare_keys_;
  std::map<Schemas, Node> values_;
  std::map<const Shape*, Node> rules_;
  std::vector<const std::pair<const Schemas, Node>*> unwritten_;
  std::map<std::tuple<double, double, int64_t, int>, Node> numbers_;
  std::map<std::string, Node> strings_by_key_;
  std::vector<Supply> supplies_;
  /// The items of a set are compared by their texts, so another writer gives each value only one.
  std::unique_ptr<ValueWriter> item_writer_;
  bool one_spelling_ = false;
};

}  // namespace

Node value_rule(Grammar& grammar, StringRules& strings, std::string_view schema, Strictness strictness,
                const Notation& notation) {
  Document document(schema, strictness, grammar.work());
  const Node first = grammar.size();
  ValueWriter writer(grammar, strings, document, notation,
                     notation.kind == Notation::Kind::xml ? ToolSchema(schema) : ToolSchema());
  const Node rule = writer.write();
  grammar.trim(first);
  writer.check_supplies();
  if (grammar.is_live(rule)) return rule;
  fail(ErrorCode::invalid_argument, "no {} can satisfy it", notation.only_objects ? "object" : "value");
}

}  // namespace ingot::grammar
