#pragma once

#include "text/jinja/objects.hpp"

namespace ingot::jinja {

/// What `raise_exception` throws.
class Raised : public Error {
 public:
  explicit Raised(std::string_view message) : Error(ErrorCode::invalid_argument, std::string(message)) {}
};

/// The functions that Jinja and transformers give every template.
Dict make_globals(ScopeKeeper& keeper);

}  // namespace ingot::jinja
