// JSON trees that can be freed when memory has run out. Code that uses one includes "base/json.hpp".
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace ingot {

template <class Value, class Enable = void>
struct JsonSerializer;

/// nlohmann's tree, as a type of our own: it is freed differently from those of a program that embeds ingot.
template <template <class, class, class...> class Object>
using BasicJson = nlohmann::basic_json<Object, std::vector, std::string, bool, int64_t, uint64_t, double,
                                       std::allocator, JsonSerializer>;

/// Members are sorted by key.
using SortedJson = BasicJson<std::map>;
/// Members keep their order.
using OrderedJson = BasicJson<nlohmann::ordered_map>;

}  // namespace ingot
