#include "text/grammar/value_rules.hpp"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

#include "text/grammar/alternatives.hpp"
#include "text/grammar/formats.hpp"
#include "text/grammar/list_rules.hpp"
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

/// The parser reads a tag's name as one run.
constexpr int kLongestElementKey = ReplyInput::kLongestRun;
constexpr int kLongestCharacter = 4;
/// No schema lists it, as it is not UTF-8.
constexpr std::string_view kUnlistedKey = "\xFF";

/// In the manner of Jinja's `dictsort`.
bool sorts_before(const Property& a, const Property& b) {
  return std::lexicographical_compare(a.name.begin(), a.name.end(), b.name.begin(), b.name.end(),
                                      [](uint8_t x, uint8_t y) { return std::tolower(x) < std::tolower(y); });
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
    if (notation.kind == Notation::Kind::json) return;
    const bool is_xml = notation.kind == Notation::Kind::xml;
    writable_ = complement(compile_pattern(is_xml ? "</parameter>" : R"(<\|"\|>)", work_));
    bare_keys_ = compile_pattern(is_xml ? R"(^[^\x00-\x20<>"'=]([^\x00-\x1f<>]*[^\x00-\x20<>"'])?$)"
                                        : R"(^[\w$@.\u00c0-\u1fff\u3040-\ud7ff-]+$)",
                                 work_);
  }

  Node write() {
    const Node root = grammar_.add();
    for (const Shape* shape : alternatives_.shapes({document_.root()})) {
      if (shape->type == Type::object) {
        grammar_.link(root, object(*shape, /*as_elements=*/notation_.kind == Notation::Kind::xml));
      } else if (!notation_.only_objects) {
        grammar_.link(root, rule(*shape));
      }
    }
    while (!unwritten_.empty()) {
      const auto [schemas, node] = *unwritten_.back();
      unwritten_.pop_back();
      for (const Shape* shape : alternatives_.shapes(schemas)) grammar_.link(node, rule(*shape));
    }
    return root;
  }

 private:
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
    if (shape.type == Type::object) return object(shape, /*as_elements=*/false);
    if (shape.type == Type::array) return array(shape);
    if (shape.type == Type::string) return string(shape);
    if (shape.values) {
      std::vector<std::string> texts;
      for (const Json* scalar : *shape.values) texts.push_back(spell_scalar(*scalar));
      return grammar_.one_of(std::move(texts), kReturn);
    }
    NumberRange range = shape.range;
    for (const Schema* part : shape.parts) {
      if (const Json* format = part->find("format")) fit_format(range, format->text().view());
    }
    const auto [found, added] = numbers_.try_emplace({range.low, range.high, range.multiple});
    if (added) found->second = number_rule(grammar_, range);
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

  Escaping escaping() const {
    return notation_.kind == Notation::Kind::gemma ? Escaping::none : Escaping::json;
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
    for (const Schema* part : shape.parts) {
      if (!part->find("uniqueItems") || !part->find("uniqueItems")->truthy() || shape.max <= 1) continue;
      if (const auto members = listed_items(shape)) return selection_rule(grammar_, style, *members, kDead);
      document_.cannot_enforce(*part, "uniqueItems", "is supported only where an enum lists the items");
    }
    std::vector<Node> prefix;
    for (const Schemas& item : shape.prefix) prefix.push_back(value(item));
    return sequence_rule(grammar_, style, prefix, value(shape.items));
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

  Node object(const Shape& shape, bool as_elements) {
    const Automaton names = property_names(shape);
    std::vector<Property> properties = shape.properties;
    if (notation_.kind == Notation::Kind::gemma)
      std::sort(properties.begin(), properties.end(), sorts_before);
    const bool has_bare_keys = as_elements || notation_.kind == Notation::Kind::gemma;
    const auto member = [&](Node key, std::string_view name, const Schemas& schemas) {
      if (!as_elements) {
        const Node rest = grammar_.call(value(schemas), kReturn);
        return grammar_.call(key, grammar_.text(":", has_bare_keys ? rest : grammar_.maybe(" ", rest)));
      }
      const Node rest = grammar_.call(element_value(schemas, parsed_.types_of(name)),
                                      grammar_.text("\n</parameter>\n", kReturn));
      return grammar_.text("<parameter=", grammar_.call(key, grammar_.text(">\n", rest)));
    };

    std::vector<Member> members;
    for (const auto& [name, schemas, required] : properties) {
      Node key = kDead;
      const bool fits = !as_elements || name.size() <= kLongestElementKey;
      if (names.accepts(name) && has_bare_keys && fits && bare_keys_.accepts(name)) {
        key = grammar_.text(name, kReturn);
      } else if (names.accepts(name) && !as_elements) {
        key = quoted(grammar_.text(escape(name, escaping()), kReturn));
      }
      members.push_back({member(key, name, schemas), required});
    }
    const Node other = grammar_.add();
    for (const auto& [region, schemas] : other_properties(document_, shape)) {
      const Automaton keys = intersect(region, names, work_);
      const Node key = grammar_.add();
      if (has_bare_keys) {
        const int longest = as_elements ? kLongestElementKey / kLongestCharacter : kUnbounded;
        grammar_.link(key, strings_.rule(intersect(keys, bare_keys_, work_), 0, longest, Escaping::none));
      }
      if (!as_elements) grammar_.link(key, quoted(strings_.rule(keys, 0, kUnbounded, escaping())));
      grammar_.link(other, member(key, kUnlistedKey, schemas));
    }

    ListStyle style = as_elements ? ListStyle() : ListStyle{"{", ",", "}"};
    style.min = least_properties(shape, /*has_others=*/grammar_.is_live(other));
    style.max = shape.max;
    return selection_rule(grammar_, style, members, other);
  }

  int least_properties(const Shape& shape, bool has_others) const {
    const int provable = static_cast<int>(shape.properties.size()) + 1;
    if (shape.min <= provable || !has_others) return shape.min;
    for (const Schema* part : shape.parts) {
      const Json* count = part->find("minProperties");
      if (!count || count->number() <= provable) continue;
      document_.cannot_enforce(*part, "minProperties", "may be at most one more than the properties listed");
    }
    return provable;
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
    const auto has_keywords = [](const Schema* schema) { return !schema->keywords.empty(); };
    const bool is_free = std::none_of(schemas.begin(), schemas.end(), has_keywords);
    const Node any = grammar_.add();
    for (const Shape* shape : alternatives_.shapes(schemas)) {
      if (shape->type != Type::string) {
        grammar_.link(any, rule(*shape));
        continue;
      }
      Automaton strings = writable_;
      for (const auto& [types, texts] : kLookalikes) {
        if (is_free || !expected.allows(types)) continue;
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
  std::map<std::tuple<double, double, int64_t>, Node> numbers_;
  std::map<std::string, Node> strings_by_key_;
};

}  // namespace

Node value_rule(Grammar& grammar, StringRules& strings, std::string_view schema, Strictness strictness,
                const Notation& notation) {
  Document document(schema, strictness, grammar.work());
  const Node first = grammar.size();
  const Node rule = ValueWriter(grammar, strings, document, notation,
                                notation.kind == Notation::Kind::xml ? ToolSchema(schema) : ToolSchema())
                        .write();
  grammar.trim(first);
  if (grammar.is_live(rule)) return rule;
  fail(ErrorCode::invalid_argument, "no {} can satisfy it", notation.only_objects ? "object" : "value");
}

}  // namespace ingot::grammar
