#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "text/grammar/shape.hpp"

namespace ingot::grammar {

/// Multiplies out `$ref`, `allOf`, `anyOf` and `oneOf`, one level of a value at a time.
class Alternatives {
 public:
  explicit Alternatives(Document& document) : document_(document) {}

  /// A value satisfies `schemas` if it has one of these shapes. They last as long as this object, and
  /// references to one schema share them.
  std::vector<const Shape*> shapes(const Schemas& schemas);

 private:
  /// One way through the choices.
  struct Branch {
    Schemas parts;
    std::map<const Schema*, size_t> picks;  // in each oneOf
    std::span<const Shape> shapes;
  };
  using Branches = std::vector<Branch>;

  const Branches& branches(const Schemas& schemas);
  Branches expand(Branches branches, const Schema& schema, int depth);
  Branches expand_choice(const Branches& branches, const Schemas& options, const Schema* one_of, int depth);
  const Schemas& listed_containers(const Schema& schema, std::string_view keyword);
  std::pair<std::string, std::string> tag_of(const Branch& branch);
  void check_exclusive(const Branches& all);
  void check_exclusive(const Branch& a, const Branch& b);
  bool is_empty(const Shape& shape, int depth);

  Document& document_;
  std::map<Schemas, Branches> branches_;
  std::map<Schemas, std::vector<Shape>> merged_;  // by their parts
  std::map<const Json*, Schemas> containers_;
};

}  // namespace ingot::grammar
