#pragma once

#include <nlohmann/json.hpp>

#include "base/json_text.hpp"

namespace ingot {

template <class Value, class Enable>
struct JsonSerializer : nlohmann::adl_serializer<Value, Enable> {};

}  // namespace ingot

// nlohmann's destructor allocates a list of the tree's values, and so ends the process when memory has run
// out. This takes its place, and neither allocates nor recurses.
template <>
void ingot::Json::json_value::destroy(value_t kind);
