#include "text/grammar/shape.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "text/reply/types.hpp"

namespace ingot::grammar {
namespace {

struct TypeWords {
  Type type;
  std::string_view name;
  std::vector<std::string_view> keywords;  // the first two bound its size, if it has one
};

const TypeWords kTypes[] = {
    {Type::null, "null", {}},
    {Type::boolean, "boolean", {}},
    {Type::number, "number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}},
    {Type::string, "string", {"minLength", "maxLength", "pattern", "format"}},
    {Type::array, "array", {"minItems", "maxItems", "items", "prefixItems", "uniqueItems"}},
    {Type::object,
     "object",
     {"minProperties", "maxProperties", "properties", "required", "additionalProperties", "patternProperties",
      "propertyNames"}},
};

Type type_of(const Json& value) {
  if (value.kind() == Json::Kind::none) return Type::null;
  if (value.kind() == Json::Kind::boolean) return Type::boolean;
  if (value.is_number()) return Type::number;
  if (value.is_text()) return Type::string;
  return value.is_list() ? Type::array : Type::object;
}

bool names_type(const Schema& part, std::string_view name) {
  const Json* type = part.find("type");
  const auto is_it = [&](const Json& item) { return item.text().view() == name; };
  return !type ||
         (type->is_list() ? std::any_of(type->list().begin(), type->list().end(), is_it) : is_it(*type));
}

bool any_has(const Schemas& parts, const std::vector<std::string_view>& keywords) {
  return std::any_of(parts.begin(), parts.end(), [&](const Schema* part) {
    return std::any_of(keywords.begin(), keywords.end(),
                       [&](std::string_view word) { return part->find(word); });
  });
}

/// The double nearest to a bound that lies within it. `inward` is an infinity.
double bound(const Schema& part, std::string_view inclusive, std::string_view exclusive, double inward) {
  const auto read = [&](const Json& value, bool is_exclusive) {
    const double number = value.number();
    const bool is_rounded =
        value.kind() != Json::Kind::real && fmt::format("{:.0f}", number) != spell_scalar(value);
    return is_exclusive || is_rounded ? std::nextafter(number, inward) : number;
  };
  const Json* closed = part.find(inclusive);
  const Json* open = part.find(exclusive);
  const bool is_flag = open && open->kind() == Json::Kind::boolean;  // as in draft 4
  const double first = closed ? read(*closed, is_flag && open->truthy()) : -inward;
  const double second = open && !is_flag ? read(*open, true) : -inward;
  return inward > 0 ? std::max(first, second) : std::min(first, second);
}

/// Adds to a shape what its parts say of its type. A step returns false if it leaves no value.
class Merger {
 public:
  Merger(Document& document, Shape& shape) : document_(document), work_(document.work()), shape_(shape) {}

  bool merge(const TypeWords& words) {
    for (const Schema* part : shape_.parts) {
      if (names_type(*part, words.name)) continue;
      if (words.type != Type::number || !names_type(*part, "integer")) return false;
      shape_.range.multiple = 1;
    }
    if (!merge_values()) return false;
    if (words.type >= Type::string && !merge_sizes(words.keywords[0], words.keywords[1])) return false;
    if (words.type == Type::number) return merge_numbers();
    if (words.type == Type::string) return merge_strings();
    if (words.type == Type::array) merge_items();
    return words.type != Type::object || merge_properties();
  }

 private:
  bool merge_values() {
    static const Json null{jinja::None()};
    static const Json yes{true};
    static const Json no{false};
    if (shape_.type == Type::null) shape_.values = {&null};
    if (shape_.type == Type::boolean) shape_.values = {&yes, &no};
    for (const Schema* part : shape_.parts) {
      const Json* constant = part->find("const");
      const Json* list = part->find("enum");
      if ((constant && !keep_values({constant, 1})) || (list && !keep_values(list->list().items())))
        return false;
    }
    return true;
  }

  bool keep_values(std::span<const Json> listed) {
    work_.spend(listed.size());
    std::vector<const Json*> values;
    std::unordered_set<std::string> spellings;
    for (const Json& value : listed) {
      if (type_of(value) != shape_.type) continue;
      if (shape_.type >= Type::array) return true;
      work_.spend(8 + (value.is_text() ? value.text().size() : 0));
      if (spellings.insert(spell_scalar(value)).second) values.push_back(&value);
    }
    if (!shape_.values) shape_.values = std::move(values);
    return keep_if([&](const Json& value) { return spellings.contains(spell_scalar(value)); });
  }

  template <class Test>
  bool keep_if(Test test) {
    std::erase_if(*shape_.values, [&](const Json* value) { return !test(*value); });
    return !shape_.values->empty();
  }

  bool merge_sizes(std::string_view least, std::string_view most) {
    const auto read = [](const Json* count) {
      return static_cast<int>(std::min<double>(count->number(), kUnbounded));
    };
    for (const Schema* part : shape_.parts) {
      if (const Json* count = part->find(least)) shape_.min = std::max(shape_.min, read(count));
      if (const Json* count = part->find(most)) shape_.max = std::min(shape_.max, read(count));
    }
    return shape_.min <= shape_.max;
  }

  bool merge_numbers() {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    NumberRange& range = shape_.range;
    for (const Schema* part : shape_.parts) {
      range.low = std::max(range.low, bound(*part, "minimum", "exclusiveMinimum", kInfinity));
      range.high = std::min(range.high, bound(*part, "maximum", "exclusiveMaximum", -kInfinity));
      const Json* step = part->find("multipleOf");
      if (step && !range.add_step(step->number())) {
        document_.cannot_enforce(*part, "multipleOf",
                                 "has too many digits, alone or together with the others");
      }
    }
    if (shape_.values) return keep_if([&](const Json& value) { return range.holds(value.number()); });
    return (range.multiple > 0 && range.scale == 0 ? std::ceil(range.low) : range.low) <= range.high;
  }

  bool merge_strings() {
    std::optional<Automaton>& strings = shape_.strings;
    for (const Schema* part : shape_.parts) {
      const Json* source = part->find("pattern");
      const Automaton* pattern =
          source ? document_.pattern(*part, "pattern", source->text().view()) : nullptr;
      if (pattern) strings = intersect(strings.value_or(of_length(0)), *pattern, work_);
    }
    if (!shape_.values) return !strings || strings->distances()[0] <= std::min(shape_.max, kUnbounded - 1);
    return keep_if([&](const Json& value) {
      const std::string_view text = value.text().view();
      const auto length =
          std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
      return length >= shape_.min && length <= shape_.max && (!strings || strings->accepts(text));
    });
  }

  void merge_items() {
    for (const Schema* part : shape_.parts) {
      const Json* items = part->find("items");
      const bool is_old_tuple = items && items->is_list();
      const std::string_view first = is_old_tuple ? "items" : "prefixItems";
      const std::string_view rest = is_old_tuple ? "additionalItems" : "items";
      const size_t count = part->find(first) ? part->find(first)->list().size() : 0;
      const Schema* other = part->find(rest) ? document_.child(*part, rest) : nullptr;
      if (count > shape_.prefix.size()) shape_.prefix.resize(count, shape_.items);
      for (size_t i = 0; i < shape_.prefix.size(); ++i) {
        work_.spend(16 + shape_.prefix[i].size());
        if (i < count || other)
          shape_.prefix[i].push_back(i < count ? document_.child(*part, first, i) : other);
      }
      if (other) shape_.items.push_back(other);
    }
  }

  bool merge_properties() {
    std::unordered_map<std::string_view, size_t> places;
    const auto property = [&](const Json& name) -> Property& {
      work_.spend((16 + name.text().size()) * shape_.parts.size());
      const auto [found, added] = places.try_emplace(name.text().view(), places.size());
      if (added) shape_.properties.push_back({found->first, schemas_of(found->first)});
      return shape_.properties[found->second];
    };
    bool asks_for_others = false;
    for (const Schema* part : shape_.parts) {
      const Json* others = part->find("additionalProperties");
      asks_for_others |=
          part->find("patternProperties") || (others && (others->is_dict() || others->truthy()));
      if (!part->find("properties")) continue;
      shape_.is_closed = true;
      for (const auto& [name, schema] : part->find("properties")->dict()) property(name);
    }
    for (const Schema* part : shape_.parts) {
      if (!part->find("required")) continue;
      for (const Json& name : part->find("required")->list()) property(name).required = true;
    }
    if (asks_for_others || shape_.min > std::ssize(places)) shape_.is_closed = false;
    return std::count_if(shape_.properties.begin(), shape_.properties.end(),
                         [](const Property& p) { return p.required; }) <= shape_.max;
  }

  Schemas schemas_of(std::string_view name) {
    Schemas schemas;
    for (const Schema* part : shape_.parts) {
      const Schema* declared = document_.member(*part, "properties", name);
      bool is_additional = !declared;
      if (declared) schemas.push_back(declared);
      if (const Json* patterns = part->find("patternProperties")) {
        for (const auto& [source, schema] : patterns->dict()) {
          const auto matches = [&, text = source.text().view()](Reading reading) {
            const Automaton* keys = document_.pattern(*part, "patternProperties", text, reading);
            return keys && keys->accepts(name);
          };
          work_.spend(8 + name.size());
          if (!matches(Reading::wide)) continue;
          schemas.push_back(document_.member(*part, "patternProperties", source.text().view()));
          is_additional = is_additional && !matches(Reading::narrow);
        }
      }
      if (is_additional && part->find("additionalProperties")) {
        schemas.push_back(document_.child(*part, "additionalProperties"));
      }
    }
    return schemas;
  }

  Document& document_;
  Work& work_;
  Shape& shape_;
};

}  // namespace

std::vector<Shape> merge_shapes(Document& document, const Schemas& parts) {
  document.work().spend(32 * (parts.size() + 1));
  std::vector<Shape> shapes;
  for (const Schema* part : parts) {
    if (part->find("not") || (!part->json->is_dict() && !part->json->truthy())) return shapes;
  }
  for (const TypeWords& words : kTypes) {
    Shape shape{.type = words.type, .parts = parts};
    if (Merger(document, shape).merge(words)) shapes.push_back(std::move(shape));
  }
  if (any_has(parts, {"type", "enum", "const"})) return shapes;
  const auto is_meant = [&](const Shape& shape) {
    return any_has(parts, kTypes[static_cast<int>(shape.type)].keywords);
  };
  if (std::any_of(shapes.begin(), shapes.end(), is_meant)) {
    for (Shape& shape : shapes) shape.is_incidental = !is_meant(shape);
  }
  return shapes;
}

std::vector<std::pair<Automaton, Schemas>> other_properties(Document& document, const Shape& object) {
  using Region = std::pair<Automaton, Schemas>;
  const auto forbids_others = [](const Schema* part) {
    const Json* others = part->find("additionalProperties");
    return others && !others->is_dict() && !others->truthy() && !part->find("patternProperties");
  };
  if (object.is_closed || std::any_of(object.parts.begin(), object.parts.end(), forbids_others)) return {};
  std::vector<std::string> names;
  for (const Property& property : object.properties) names.emplace_back(property.name);
  std::vector<Region> regions{{complement(one_of(std::move(names))), {}}};
  for (const Schema* part : object.parts) {
    std::vector<Region> matched;
    const Json* patterns = part->find("patternProperties");
    for (size_t i = 0; patterns && i < patterns->dict().size(); ++i) {
      const std::string_view source = patterns->dict().begin()[i].first.text().view();
      const Automaton* inside = document.pattern(*part, "patternProperties", source);
      const Automaton* near = document.pattern(*part, "patternProperties", source, Reading::wide);
      if (!inside || !near) continue;
      const Automaton outside = complement(*near);
      std::vector<Region> split;
      for (std::vector<Region>* list : {&matched, &regions}) {
        for (auto& [keys, schemas] : *list) {
          split.emplace_back(intersect(keys, *inside, document.work()), schemas);
          split.back().second.push_back(document.member(*part, "patternProperties", source));
          keys = intersect(keys, outside, document.work());
        }
      }
      matched.insert(matched.end(), split.begin(), split.end());
      std::erase_if(matched, [](const Region& region) { return region.first.distances()[0] == kUnbounded; });
    }
    if (part->find("additionalProperties")) {
      for (auto& [keys, schemas] : regions) schemas.push_back(document.child(*part, "additionalProperties"));
    }
    regions.insert(regions.end(), matched.begin(), matched.end());
  }
  return regions;
}

Schemas children(Document& document, const Schemas& parts, std::string_view keyword) {
  Schemas found;
  for (const Schema* part : parts) {
    if (part->find(keyword)) found.push_back(document.child(*part, keyword));
  }
  return found;
}

std::string spell_scalar(const Json& value) {
  switch (value.kind()) {
    case Json::Kind::none:
      return "null";
    case Json::Kind::boolean:
      return value.truthy() ? "true" : "false";
    case Json::Kind::integer:
      return std::to_string(value.integer());
    case Json::Kind::big_integer:
      return std::string(value.digits().view());
    case Json::Kind::real: {
      const double number = value.number() + 0.0;  // not -0.0
      return number == std::floor(number) ? fmt::format("{:.0f}", number) : fmt::format("{}", number);
    }
    default:
      return json_string(value.text().view());
  }
}

}  // namespace ingot::grammar
