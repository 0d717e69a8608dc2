#include "text/grammar/alternatives.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

/// How far below a oneOf its branches may first differ.
constexpr int kProofDepth = 4;

bool is_container(const Json& value) {
  return value.is_list() || value.is_dict();
}

jinja::Dict constant(const Json& value) {
  jinja::Dict schema;
  schema.set("const", value);
  return schema;
}

/// A schema that only this array or object satisfies.
jinja::Dict describe(const Json& container) {
  jinja::Dict schema;
  jinja::List list;
  if (container.is_list()) {
    for (const Json& item : container.list()) list.add(constant(item));
    schema.set("type", jinja::make_text("array"));
    schema.set("minItems", jinja::make_count(list.size()));
    schema.set("maxItems", jinja::make_count(list.size()));
    schema.set("prefixItems", std::move(list));
    return schema;
  }
  jinja::Dict properties;
  for (const auto& [name, value] : container.dict()) {
    properties.set(name, constant(value));
    list.add(name);
  }
  schema.set("type", jinja::make_text("object"));
  schema.set("properties", std::move(properties));
  schema.set("required", std::move(list));
  schema.set("additionalProperties", false);
  return schema;
}

/// Whether it demands anything that is not said by the schemas that it combines.
bool has_own_demands(const Schema& schema) {
  if (!schema.json->is_dict()) return !schema.json->truthy();
  return std::ranges::any_of(schema.keywords, [](const auto& entry) {
    return entry.first != "$ref" && entry.first != "allOf" && entry.first != "anyOf" &&
           entry.first != "oneOf";
  });
}

void add_part(Schemas& parts, const Schema* part) {
  if (std::find(parts.begin(), parts.end(), part) == parts.end()) parts.push_back(part);
}

const Json* only_value(std::span<const Shape> shapes) {
  return shapes.size() == 1 && shapes[0].values && shapes[0].values->size() == 1 ? shapes[0].values->front()
                                                                                 : nullptr;
}

/// Whether what is generated for the shapes `own` can have the shape `both`, which is narrower.
bool can_generate(std::span<const Shape> own, const Shape& both) {
  const auto shape =
      std::find_if(own.begin(), own.end(), [&](const Shape& s) { return s.type == both.type; });
  if (shape == own.end() || shape->is_incidental) return false;
  if (!shape->is_closed) return true;
  return std::all_of(both.properties.begin(), both.properties.end(), [&](const Property& property) {
    return !property.required || std::any_of(shape->properties.begin(), shape->properties.end(),
                                             [&](const Property& p) { return p.name == property.name; });
  });
}

}  // namespace

std::vector<const Shape*> Alternatives::shapes(const Schemas& schemas) {
  const Branches& all = branches(schemas);
  check_exclusive(all);
  std::vector<const Shape*> found;
  for (const Branch& branch : all) {
    document_.work().spend(branch.shapes.size());
    for (const Shape& shape : branch.shapes) {
      if (!shape.is_incidental) found.push_back(&shape);
    }
  }
  return found;
}

/// Takes oneOf for anyOf.
const Alternatives::Branches& Alternatives::branches(const Schemas& schemas) {
  if (const auto found = branches_.find(schemas); found != branches_.end()) return found->second;
  Branches all(1);
  for (const Schema* schema : schemas) all = expand(std::move(all), *schema, 0);
  for (Branch& branch : all) {
    const auto [found, added] = merged_.try_emplace(branch.parts);
    if (added) found->second = merge_shapes(document_, branch.parts);
    branch.shapes = found->second;
  }
  std::erase_if(all, [](const Branch& branch) { return branch.shapes.empty(); });
  return branches_[schemas] = std::move(all);
}

Alternatives::Branches Alternatives::expand(Branches branches, const Schema& schema, int depth) {
  if (depth > kMaxCombinationDepth) {
    fail(ErrorCode::invalid_argument,
         "{} refers to itself, or lies under more than {} of $ref, allOf, anyOf and oneOf", schema.path(),
         kMaxCombinationDepth);
  }
  document_.work().spend(8);
  for (Branch& branch : branches) {
    document_.work().spend(8 + branch.parts.size());
    if (has_own_demands(schema)) add_part(branch.parts, &schema);
  }
  const auto options = [&](std::string_view keyword) {
    Schemas list(schema.find(keyword) ? schema.find(keyword)->list().size() : 0);
    for (size_t i = 0; i < list.size(); ++i) list[i] = document_.child(schema, keyword, i);
    return list;
  };
  if (const Schema* target = schema.find("$ref") ? document_.target(schema) : nullptr) {
    branches = expand(std::move(branches), *target, depth + 1);
  }
  for (const Schema* part : options("allOf")) branches = expand(std::move(branches), *part, depth + 1);
  if (schema.find("anyOf")) branches = expand_choice(branches, options("anyOf"), nullptr, depth);
  if (schema.find("oneOf")) branches = expand_choice(branches, options("oneOf"), &schema, depth);
  for (const std::string_view keyword : {"const", "enum"}) {
    if (!schema.find(keyword)) continue;
    const Schemas& containers = listed_containers(schema, keyword);
    if (!containers.empty()) branches = expand_choice(branches, containers, nullptr, depth);
  }
  return branches;
}

Alternatives::Branches Alternatives::expand_choice(const Branches& branches, const Schemas& options,
                                                   const Schema* one_of, int depth) {
  Branches all;
  for (size_t i = 0; i < options.size(); ++i) {
    for (Branch& branch : expand(branches, *options[i], depth + 1)) {
      document_.work().spend(32 + 16 * branch.picks.size());
      if (!one_of || branch.picks.try_emplace(one_of, i).first->second == i) all.push_back(std::move(branch));
    }
  }
  return all;
}

/// If an `enum` or a `const` has arrays or objects, a schema for each and one for all its scalars.
const Schemas& Alternatives::listed_containers(const Schema& schema, std::string_view keyword) {
  const Json* listed = schema.find(keyword);
  const auto [found, added] = containers_.try_emplace(listed);
  Schemas& options = found->second;
  if (!added) return options;
  jinja::List scalars;
  for (const Json& value : keyword == "enum" ? std::span(listed->list().items()) : std::span(listed, 1)) {
    if (is_container(value)) {
      document_.work().spend(256 + 64 * (value.is_list() ? value.list().size() : value.dict().size()));
      options.push_back(document_.invent(schema, describe(value)));
    } else {
      scalars.add(value);
    }
  }
  if (!options.empty()) {
    jinja::Dict rest;
    rest.set("enum", std::move(scalars));
    options.push_back(document_.invent(schema, std::move(rest)));
  }
  return options;
}

/// A place, and the one value that a branch allows there: a constant is its own tag, and an object's is its
/// first required property that is constant. Both are empty if there is none.
std::pair<std::string, std::string> Alternatives::tag_of(const Branch& branch) {
  if (const Json* value = only_value(branch.shapes)) return {"#", spell_scalar(*value)};
  if (branch.shapes.size() > 1) return {};
  for (const Property& property : branch.shapes[0].properties) {
    document_.work().spend(8);
    if (!property.required) continue;
    const Branches& all = branches(property.schemas);
    const Json* value = all.size() == 1 ? only_value(all[0].shapes) : nullptr;
    if (value) return {fmt::format("#/{}", property.name), spell_scalar(*value)};
  }
  return {};
}

/// Branches with different tags in one place need no comparing, and a long oneOf nearly always has them.
void Alternatives::check_exclusive(const Branches& all) {
  std::map<std::string, std::multimap<std::string, const Branch*>> earlier;  // by their tags
  for (const Branch& branch : all) {
    if (branch.picks.empty()) continue;
    const auto [place, value] = tag_of(branch);
    document_.work().spend(16 + place.size() + value.size());
    for (const auto& [other_place, others] : earlier) {
      auto [other, end] =
          other_place == place ? others.equal_range(value) : std::pair(others.begin(), others.end());
      for (; other != end; ++other) check_exclusive(*other->second, branch);
    }
    earlier[place].emplace(value, &branch);
  }
}

void Alternatives::check_exclusive(const Branch& a, const Branch& b) {
  document_.work().spend(2 + 2 * a.picks.size());
  const auto differing = std::find_if(a.picks.begin(), a.picks.end(), [&](const auto& pick) {
    return b.picks.contains(pick.first) && b.picks.at(pick.first) != pick.second;
  });
  if (differing == a.picks.end()) return;
  document_.work().spend(a.parts.size() * b.parts.size() / 8);
  Schemas parts = a.parts;
  for (const Schema* part : b.parts) add_part(parts, part);
  for (const Shape& both : merge_shapes(document_, parts)) {
    if (is_empty(both, 0)) continue;
    document_.work().spend(both.properties.size() * both.properties.size() / 8);
    if (!can_generate(a.shapes, both) && !can_generate(b.shapes, both)) continue;
    document_.cannot_enforce(
        *differing->first, "oneOf",
        fmt::format("cannot be enforced: one value may satisfy its schemas {} and {}; use anyOf",
                    differing->second, b.picks.at(differing->first)));
  }
}

/// False if in doubt.
bool Alternatives::is_empty(const Shape& shape, int depth) {
  if (depth == kProofDepth) return false;
  const auto has_no_value = [&](const Schemas& schemas) {
    document_.work().spend(8);
    const Branches& all = branches(schemas);
    return std::all_of(all.begin(), all.end(), [&](const Branch& branch) {
      return std::all_of(branch.shapes.begin(), branch.shapes.end(),
                         [&](const Shape& member) { return is_empty(member, depth + 1); });
    });
  };
  if (shape.type == Type::array) {
    const auto needed = std::min<ptrdiff_t>(shape.min, std::ssize(shape.prefix));
    return std::any_of(shape.prefix.begin(), shape.prefix.begin() + needed, has_no_value) ||
           (shape.min > needed && has_no_value(shape.items));
  }
  return std::any_of(shape.properties.begin(), shape.properties.end(), [&](const Property& property) {
    return property.required && has_no_value(property.schemas);
  });
}

}  // namespace ingot::grammar
