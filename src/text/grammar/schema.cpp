#include "text/grammar/schema.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "text/chat/json.hpp"
#include "text/grammar/formats.hpp"
#include "text/json_pointer.hpp"

namespace ingot::grammar {
namespace {

bool is_annotation(std::string_view keyword) {
  static const std::set<std::string_view> names = {"$anchor",
                                                   "$comment",
                                                   "$defs",
                                                   "$id",
                                                   "$schema",
                                                   "$vocabulary",
                                                   "contentEncoding",
                                                   "contentMediaType",
                                                   "contentSchema",
                                                   "default",
                                                   "definitions",
                                                   "deprecated",
                                                   "description",
                                                   "discriminator",
                                                   "enumDescriptions",
                                                   "enumNames",
                                                   "errorMessage",
                                                   "example",
                                                   "examples",
                                                   "externalDocs",
                                                   "id",
                                                   "markdownDescription",
                                                   "nullable",
                                                   "propertyOrdering",
                                                   "readOnly",
                                                   "title",
                                                   "writeOnly",
                                                   "xml"};
  return names.contains(keyword) || keyword.starts_with("x-");
}

bool is_boolean(const Json& value) {
  return value.kind() == Json::Kind::boolean;
}
bool is_number(const Json& value) {
  return value.is_number() && !is_boolean(value);
}
bool is_count(const Json& value) {
  return is_number(value) && value.number() >= 0 && value.number() == std::floor(value.number());
}
bool is_schema(const Json& value) {
  return value.is_dict() || is_boolean(value);
}
bool is_type(const Json& value) {
  static const std::set<std::string_view> names = {"null",   "boolean", "integer", "number",
                                                   "string", "array",   "object"};
  return value.is_text() && names.contains(value.text().view());
}
template <class Test>
bool is_list_of(const Json& value, Test test) {
  return value.is_list() && std::all_of(value.list().begin(), value.list().end(), test);
}

struct Form {
  std::set<std::string_view> keywords;
  std::string_view expected;
  bool (*holds)(const Json&);
};

/// Of the values of the keywords that are enforced.
const Form* form_of(std::string_view keyword) {
  static const Form forms[] = {
      {{"type"},
       "a JSON type or a list of them",
       [](const Json& v) { return is_type(v) || (is_list_of(v, is_type) && v.list().size() <= 16); }},
      {{"const"}, "", [](const Json&) { return true; }},
      {{"enum"}, "a list", [](const Json& v) { return v.is_list(); }},
      {{"$ref", "pattern", "format"}, "a string", [](const Json& v) { return v.is_text(); }},
      {{"minimum", "maximum", "multipleOf"}, "a number", is_number},
      {{"exclusiveMinimum", "exclusiveMaximum"}, "a number", [](const Json& v) { return v.is_number(); }},
      {{"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"},
       "a whole number that is not negative",
       is_count},
      {{"uniqueItems"}, "true or false", is_boolean},
      {{"additionalProperties", "additionalItems", "propertyNames", "not"}, "a schema", is_schema},
      {{"items"}, "a schema", [](const Json& v) { return is_schema(v) || is_list_of(v, is_schema); }},
      {{"allOf", "anyOf", "oneOf", "prefixItems"},
       "a list of schemas",
       [](const Json& v) { return is_list_of(v, is_schema); }},
      {{"required"},
       "a list of strings",
       [](const Json& v) { return is_list_of(v, [](const Json& name) { return name.is_text(); }); }},
      {{"properties", "patternProperties"},
       "an object whose members are schemas",
       [](const Json& v) {
         return v.is_dict() && std::all_of(v.dict().begin(), v.dict().end(),
                                           [](const auto& entry) { return is_schema(entry.second); });
       }},
  };
  const auto* found = std::find_if(std::begin(forms), std::end(forms),
                                   [&](const Form& form) { return form.keywords.contains(keyword); });
  return found == std::end(forms) ? nullptr : found;
}

}  // namespace

const Json* Schema::find(std::string_view keyword) const {
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? nullptr : found->second;
}

std::string Schema::path() const {
  return parent ? parent->path() + step : step;
}

Document::Document(std::string_view json, Strictness strictness, Work& work)
    : strictness_(strictness), work_(work) {
  if (json.size() > kMaxSchemaBytes) {
    fail(ErrorCode::invalid_argument, "it has {}, and the limit is {}",
         format_bytes(static_cast<int64_t>(json.size())), format_bytes(kMaxSchemaBytes));
  }
  work.spend(json.size());
  root_ = parse_json_value(json, "not readable");
  if (!is_schema(root_)) fail(ErrorCode::invalid_argument, "a schema is an object, true or false");
}

void Document::cannot_enforce(const Schema& owner, std::string_view keyword, std::string_view why) const {
  if (strictness_ == Strictness::skip) return;
  fail(ErrorCode::invalid_argument, "\"{}\" at {} {}", keyword, owner.path(), why);
}

const Schema* Document::schema(const Json& json, const Schema* parent, std::string step) {
  const auto [found, added] = schemas_.try_emplace(&json);
  Schema& made = found->second;
  if (!added) return &made;
  made = {.json = &json, .parent = parent, .step = std::move(step)};
  work_.spend(32);
  if (!json.is_dict()) return &made;
  for (const auto& [keyword, value] : json.dict()) read_keyword(made, keyword.text().view(), value);
  return &made;
}

void Document::read_keyword(Schema& owner, std::string_view keyword, const Json& value) const {
  if (is_annotation(keyword)) return;
  const Form* form = form_of(keyword);
  if (!form) return cannot_enforce(owner, keyword, "is not supported");
  if (!form->holds(value)) return cannot_enforce(owner, keyword, fmt::format("must be {}", form->expected));
  if (keyword == "not" && (value.is_dict() ? value.truthy() : !value.truthy())) {
    return cannot_enforce(owner, keyword, "is not supported, except as {}");
  }
  if (keyword == "multipleOf" && value.number() <= 0) {
    return cannot_enforce(owner, keyword, "must be above 0");
  }
  owner.keywords[keyword] = &value;
}

const Schema* Document::child(const Schema& parent, std::string_view keyword) {
  return schema(*parent.find(keyword), &parent, fmt::format("/{}", keyword));
}

const Schema* Document::child(const Schema& parent, std::string_view keyword, size_t index) {
  return schema(parent.find(keyword)->list()[index], &parent, fmt::format("/{}/{}", keyword, index));
}

const Schema* Document::member(const Schema& parent, std::string_view keyword, std::string_view name) {
  const Json* members = parent.find(keyword);
  if (!members) return nullptr;
  const Json& json = members->dict().get(name);
  return json.is_undefined() ? nullptr : schema(json, &parent, fmt::format("/{}/{}", keyword, name));
}

const Schema* Document::target(const Schema& source) {
  const std::string_view reference = source.find("$ref")->text().view();
  work_.spend(reference.size());
  const Json* json = follow_reference(root_, reference);
  if (json && is_schema(*json)) return schema(*json, nullptr, std::string(reference));
  cannot_enforce(source, "$ref",
                 fmt::format("must point to a schema in this document, and \"{}\" does not", reference));
  return nullptr;
}

const Schema* Document::invent(const Schema& parent, jinja::Dict keywords) {
  return schema(invented_.emplace_back(std::move(keywords)), &parent, "");
}

const Automaton* Document::pattern(const Schema& owner, std::string_view keyword, std::string_view pattern,
                                   Reading reading) {
  work_.spend(pattern.size());
  const auto [found, added] = patterns_.try_emplace({std::string(pattern), reading});
  try {
    if (added) found->second = compile_pattern(pattern, work_, reading);
  } catch (const Error& error) {
    cannot_enforce(owner, keyword, fmt::format("cannot be enforced: {}", error.what()));
  }
  return found->second ? &*found->second : nullptr;
}

const Automaton* Document::format(const Schema& owner) {
  const Json* name = owner.find("format");
  if (!name) return nullptr;
  work_.spend(name->text().size());
  // zod leaves out the padding that pydantic demands, and says so with a pattern.
  if (name->text().view() == "base64url" && owner.find("pattern")) return nullptr;
  const std::optional<std::string> known = format_pattern(name->text().view());
  // zod names many formats of its own, and gives each one's pattern beside it. Several go under `allOf`.
  const Json* all = owner.find("allOf");
  const auto is_pattern = [](const Json& part) {
    return part.is_dict() && part.dict().get("pattern").is_text();
  };
  if (!known && !owner.find("pattern") && !(all && std::ranges::any_of(all->list(), is_pattern))) {
    cannot_enforce(owner, "format", fmt::format("is \"{}\", which is not supported", name->text().view()));
  }
  return known && !known->empty() ? pattern(owner, "format", *known) : nullptr;
}

}  // namespace ingot::grammar
