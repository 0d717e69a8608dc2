// The fields that clients send at the top of a request, besides those that its route reads.
#pragma once

#include <map>
#include <set>
#include <string_view>

namespace ingot::server {

/// Those that would change the result, each with the JSON value that asks for nothing.
const std::map<std::string_view, std::string_view>& unimplemented_fields();
/// Those that cannot change it.
const std::set<std::string_view>& harmless_fields();

}  // namespace ingot::server
