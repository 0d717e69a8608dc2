// A JSON Schema document: its subschemas, their keywords checked and their references resolved.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/grammar/pattern.hpp"
#include "text/jinja/value.hpp"

namespace ingot::grammar {

using Json = jinja::Value;

/// What becomes of a keyword that cannot be enforced.
enum class Strictness { refuse, skip };

struct Schema {
  const Json* json = nullptr;      // an object or a boolean
  const Schema* parent = nullptr;  // with `step`, for messages
  std::string step;
  std::map<std::string_view, const Json*> keywords;  // those to enforce, each with a value of the right kind

  /// Null if it is absent.
  const Json* find(std::string_view keyword) const;
  /// Like `#/properties/name`.
  std::string path() const;
};

class Document {
 public:
  Document(std::string_view json, Strictness strictness, Work& work);

  Work& work() { return work_; }
  const Schema* root() { return schema(root_, nullptr, "#"); }
  /// The subschema that is a keyword's value, or an item or a member of it.
  const Schema* child(const Schema& parent, std::string_view keyword);
  const Schema* child(const Schema& parent, std::string_view keyword, size_t index);
  const Schema* member(const Schema& parent, std::string_view keyword, std::string_view name);
  /// Of its `$ref`. Null if that is skipped.
  const Schema* target(const Schema& source);
  /// A schema that the document implies but does not hold.
  const Schema* invent(const Schema& parent, jinja::Dict keywords);

  /// Null if the pattern is skipped.
  const Automaton* pattern(const Schema& owner, std::string_view keyword, std::string_view pattern,
                           Reading reading = Reading::narrow);
  /// Of its `format`. Null if any string will do.
  const Automaton* format(const Schema& owner);

  /// Throws, unless such keywords are skipped.
  void cannot_enforce(const Schema& owner, std::string_view keyword, std::string_view why) const;

 private:
  const Schema* schema(const Json& json, const Schema* parent, std::string step);
  void read_keyword(Schema& owner, std::string_view keyword, const Json& value) const;

  Strictness strictness_;
  Work& work_;
  Json root_;
  std::deque<Json> invented_;
  std::unordered_map<const Json*, Schema> schemas_;
  std::map<std::pair<std::string, Reading>, std::optional<Automaton>> patterns_;
};

}  // namespace ingot::grammar
