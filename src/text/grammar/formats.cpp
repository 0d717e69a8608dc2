#include "text/grammar/formats.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace ingot::grammar {
namespace {

using Patterns = std::map<std::string_view, std::string>;

void add_times(Patterns& patterns) {
  const std::string year = R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string leap_year = R"((\d\d)" + fourth + "|" + fourth + "00)";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  patterns["date"] = "(" + year + "-" + day + "|" + leap_year + "-02-29)";
  patterns["time"] = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  patterns["date-time"] = patterns["date"] + "T" + patterns["time"];
  const std::string n = R"(\d{1,6})";
  const std::string seconds = n + "S";
  const std::string minutes = n + "M(" + seconds + ")?";
  const std::string time = "T(" + n + "H(" + minutes + ")?|" + minutes + "|" + seconds + ")";
  const std::string months = n + "M(" + n + "D)?";
  const std::string date = "(" + n + "Y(" + months + ")?|" + months + "|" + n + "D)";
  patterns["duration"] = "P(" + date + "(" + time + ")?|" + time + "|" + n + "W)";
}

void add_addresses(Patterns& patterns) {
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  patterns["ipv4"] = octet + R"((\.)" + octet + "){3}";
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int min, int max) {
    return group + "(:" + group + "){" + std::to_string(min - 1) + "," + std::to_string(max - 1) + "}";
  };
  std::string ipv6 = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    ipv6 += "|" + (before > 0 ? groups(before, before) : "") + "::";
    if (before < 7) ipv6 += "(" + groups(1, 7 - before) + ")?";
  }
  patterns["ipv6"] = ipv6;
  patterns["ipvanyaddress"] = patterns["ipv4"] + "|" + ipv6;

  // Bounded so that a name cannot pass 253 characters, and so that a weak model gets to the end.
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?";
  const std::string domain = "(" + label + R"(\.){1,5}[a-zA-Z]{2,16})";
  patterns["hostname"] = patterns["idn-hostname"] = "(" + label + R"(\.){0,5})" + label;
  patterns["email"] = patterns["idn-email"] = R"([\w+'-]{1,24}(\.[\w+'-]{1,19}){0,2}@)" + domain;
  const std::string letter = R"(([\w.~!$&'()*+,;=:@/-]|%[0-9a-fA-F]{2}))";
  const std::string rest = R"((\?()" + letter + R"(|\?)*)?(#()" + letter + R"(|\?)*)?)";
  const std::string scheme = "[a-z][a-z0-9+.-]{0,15}";
  const std::string host = R"([a-zA-Z0-9]+((\.|-+)[a-zA-Z0-9]+)*(:([1-5]?\d{1,4}|6[0-4]\d{3}))?)";
  const std::string site = "://" + host + "(/" + letter + "*)?";
  const std::string uri =
      "(" + scheme + site + "|(mailto:|urn:|tel:|data:|file:///)\\w" + letter + "*)" + rest;
  patterns["uri"] = patterns["iri"] = patterns["url"] = uri;
  const std::string path = R"((/|/?[\w.~-]+(/)" + letter + "*)?)?";
  patterns["uri-reference"] = patterns["iri-reference"] = uri + "|" + path + rest;
}

Patterns make_patterns() {
  Patterns patterns;
  add_times(patterns);
  add_addresses(patterns);
  const std::string x = "[0-9a-fA-F]";
  const auto uuid = [&](const std::string& version, const std::string& variant) {
    return x + "{8}-" + x + "{4}-" + version + x + "{3}-" + variant + x + "{3}-" + x + "{12}";
  };
  patterns["uuid"] = uuid(x, x);
  for (const char* name : {"uuid1", "uuid3", "uuid4", "uuid5", "uuid7"}) {
    patterns[name] = uuid(name + 4, "[89abAB]");
  }
  patterns["json-pointer"] = "(/([^~/]|~[01])*)*";
  const std::string digit = "[A-Za-z0-9+/]";
  patterns["base64"] = patterns["byte"] = "(" + digit + "{4})*(" + digit + "{2}==|" + digit + "{3}=)?";
  for (auto& [name, pattern] : patterns) pattern = "^(" + pattern + ")$";
  for (const char* name : {"binary", "password", "path", "file-path", "directory-path"}) patterns[name] = "";
  return patterns;
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const Patterns patterns = make_patterns();
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional(found->second);
}

void fit_format(NumberRange& range, std::string_view format) {
  const bool is_unsigned = format.starts_with('u');
  for (const int bits : {8, 16, 32, 64}) {
    if (format.substr(is_unsigned ? 1 : 0) != "int" + std::to_string(bits)) continue;
    const double limit = std::ldexp(1, is_unsigned ? bits : bits - 1);
    range.low = std::max(range.low, is_unsigned ? 0 : -limit);
    range.high = std::min(range.high, std::nextafter(limit, 0));
    range.multiple = std::max<int64_t>(range.multiple, 1);
  }
}

}  // namespace ingot::grammar
